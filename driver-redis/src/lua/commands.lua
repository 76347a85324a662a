-- Runs a batch of commands on the queues of `queue.lua`, and gives one reply for each.
--
-- KEYS  lock, queue and leases of each command; then the counter
-- ARGV  lease in milliseconds, whether grants are allowed, channel prefix; then the verb and the
--       record of each command
--
-- A standing is the order of a holder, 0 for no record, or -(1 + waiters ahead) for a waiter.

local GONE = 0
local verbs = {}

-- Renews an exclusive holder. It needs no key but the lock, so it works while a slot is moving.
function verbs.extend(lock, _, _, record)
  local order = exclusive_order(lock, record)
  if order then
    call('PEXPIRE', lock, ARGV[1])
  end
  return order or GONE
end

local function standing(lock, queue, leases, record)
  local score = tonumber(call('ZSCORE', queue, record))
  if not score then
    return verbs.extend(lock, queue, leases, record)
  end
  store(queue, leases, record, score, lease)
  if score > 0 then
    return -call('ZCOUNT', queue, 0, digits(score))
  end
  keep_for(lock, lease)
  return -score
end

-- Renewal is also what notices a holder that has died: once a batch is enough for each name.
local advanced = {}
function verbs.renew(lock, queue, leases, record)
  local order = verbs.extend(lock, queue, leases, record)
  if order ~= GONE then
    return order
  end
  if not advanced[lock] then
    advanced[lock] = true
    advance(lock, queue, leases, record)
  end
  return standing(lock, queue, leases, record)
end

local function enqueue(lock, queue, leases, record, waits)
  local order, mode, permits = next_order(), mode_of(record)
  if mode == 'exclusive' and call('EXISTS', queue) == 0 then
    if call('SET', lock, digits(order) .. ' ' .. record, 'NX', 'PX', ARGV[1]) then
      return order
    elseif not waits then
      return GONE
    end
  end
  if permits then
    call('ZADD', leases, 'LT', -permits, WIDEST)
  end
  store(queue, leases, record, order, lease)
  advance(lock, queue, leases, record)
  local outcome = standing(lock, queue, leases, record)
  if outcome > 0 or waits then
    return outcome
  end
  forget(queue, leases, record)
  advance(lock, queue, leases)
  return GONE
end

function verbs.join(lock, queue, leases, record)
  return enqueue(lock, queue, leases, record, true)
end

function verbs.try(lock, queue, leases, record)
  return enqueue(lock, queue, leases, record, false)
end

function verbs.release(lock, queue, leases, record)
  if exclusive_order(lock, record) then
    call('DEL', lock)
    if call('EXISTS', queue) == 0 then
      return GONE
    end
  else
    forget(queue, leases, record)
  end
  advance(lock, queue, leases)
  return GONE
end

-- Keeps a holder's record for `millis`, renamed so that a renewal on its way no longer matches.
local function linger(lock, queue, leases, record, millis)
  local order = exclusive_order(lock, record)
  local score = tonumber(call('ZSCORE', queue, record))
  if order then
    call('SET', lock, digits(order) .. ' ~' .. record, 'PX', digits(millis))
  elseif score and score < 0 then
    store(queue, leases, '~' .. record, score, millis)
    keep_for(lock, millis)
  end
  return verbs.release(lock, queue, leases, record)
end

-- `holder` is the lock's whole value, or a sharer's record.
function verbs.evict(lock, queue, leases, holder)
  if value_of(lock) == holder then
    call('DEL', lock)
  end
  return verbs.release(lock, queue, leases, holder)
end

function verbs.inspect(lock, queue, leases)
  advance(lock, queue, leases)
  return { value_of(lock), call('ZRANGE', queue, 0, -1, 'WITHSCORES') }
end

local replies = {}
for i = 1, (#ARGV - 3) / 2 do
  local lock, queue, leases = KEYS[3 * i - 2], KEYS[3 * i - 1], KEYS[3 * i]
  local verb, record = ARGV[2 * i + 2], ARGV[2 * i + 3]
  if verbs[verb] then
    replies[i] = verbs[verb](lock, queue, leases, record)
  else
    -- The verb for lingering is its time.
    replies[i] = linger(lock, queue, leases, record, tonumber(verb))
  end
end
return replies
