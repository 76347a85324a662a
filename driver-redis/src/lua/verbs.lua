-- What each command of `batch.lua` does to the queue of `queue.lua`.

local verbs = {}

-- Renews an exclusive holder. It needs no key but the lock, so it works while a slot is moving.
function verbs.extend(lock, _, _, record)
  local order = order_in(value_of(lock), record)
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
  prolong(queue, leases, record, lease)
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

local function enqueue(lock, queue, leases, record, order, waits)
  local mode, permits = mode_of(record)
  -- The first sharer of a free name.
  if MARKERS[mode] and call('EXISTS', lock, queue) == 0 then
    call('SET', lock, MARKERS[mode], 'PX', ARGV[1])
    store(queue, leases, record, -order, lease)
    return order
  end
  if permits then
    call('ZADD', leases, -permits, PERMITS .. record)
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

function verbs.join(lock, queue, leases, record, i)
  return enqueue(lock, queue, leases, record, order_of(i), true)
end

function verbs.try(lock, queue, leases, record, i)
  return enqueue(lock, queue, leases, record, order_of(i), false)
end

verbs.join_others, verbs.try_others = verbs.join, verbs.try

function verbs.release(lock, queue, leases, record)
  local value = value_of(lock)
  if order_in(value, record) then
    call('DEL', lock)
  else
    forget(queue, leases, record)
    -- The last sharer, with nobody waiting.
    if is_marker(value) and call('EXISTS', queue) == 0 then
      call('DEL', lock)
      return GONE
    end
  end
  advance(lock, queue, leases)
  return GONE
end

-- Keeps a holder's record for `millis`, renamed so that a renewal on its way no longer matches.
function verbs.linger(lock, queue, leases, record, _, millis)
  local order = order_in(value_of(lock), record)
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

return verbs
