-- Runs a batch of commands, and gives one reply for each.
--
-- KEYS  the counter, each command's lock, then each command's queue; on a cluster also the leases
-- ARGV  lease in milliseconds, whether grants are allowed, channel prefix; each command's verb,
--       then each command's record
--
-- lock    "<order> <record>" for an exclusive holder, a marker while it is shared, or whatever
--         another library stored
-- record  "<owner> dl1 <mode> <since> <label>"
--
-- A reply is the order of a holder, 0 for no record, or -(1 + waiters ahead) for a waiter.
--
-- This file deals with exclusive locks that nobody waits for, in as few calls as it can. The rest
-- goes to `queue.lua` and `verbs.lua`, which are not even set up unless they are needed.

local call, GONE = redis.call, 0
local count = (#ARGV - 3) / 2

-- Lua's own conversion keeps only 14 digits.
local function digits(number)
  return string.format('%d', number)
end

local time
local function now_us()
  if not time then
    local clock = call('TIME')
    time = clock[1] * 1000000 + clock[2]
  end
  return time
end

-- The clock keeps orders rising when the counter is lost, and the counter when the clock steps back.
local base
local function order_of(i)
  if not base then
    base = now_us()
    local last = tonumber(call('SET', KEYS[1], digits(base + count), 'GET'))
    if last and last > base then
      base = last
      call('SET', KEYS[1], digits(base + count))
    end
  end
  return base + i
end

-- The order with which `record` holds alone a lock that has this value, if it does.
local function order_in(value, record)
  local space = value and value:find(' ', 1, true)
  return space and value:sub(space + 1) == record and tonumber(value:sub(1, space - 1))
end

local function queue_verbs()
--[[ queue.lua and verbs.lua ]]
end

-- `extend` comes with no key but its lock.
if ARGV[4] == 'extend' then
  return { queue_verbs().extend(KEYS[1], nil, nil, ARGV[5]) }
end

local replies, values, freed = {}, nil, {}
local no_queues = call('EXISTS', unpack(KEYS, count + 2, 2 * count + 1)) == 0
for i = 1, count do
  local verb, lock, record = ARGV[3 + i], KEYS[1 + i], ARGV[3 + count + i]
  local reply = false
  if no_queues or call('EXISTS', KEYS[1 + count + i]) == 0 then
    if verb == 'release' then
      values = values or call('MGET', unpack(KEYS, 2, count + 1))
      if order_in(values[i], record) then
        freed[#freed + 1], reply = lock, GONE
      end
    elseif verb == 'join' or verb == 'try' then
      local order = order_of(i)
      if call('SET', lock, digits(order) .. ' ' .. record, 'NX', 'PX', ARGV[1]) then
        reply = order
      elseif verb == 'try' and #freed == 0 then
        reply = GONE
      end
    end
  end
  replies[i] = reply
end
if #freed > 0 then
  call('DEL', unpack(freed))
end

local verbs
for i = 1, count do
  if not replies[i] then
    verbs = verbs or queue_verbs()
    local verb, queue = ARGV[3 + i], KEYS[1 + count + i]
    -- The verb for lingering is its time.
    local run = verbs[verb] or verbs.linger
    replies[i] = run(KEYS[1 + i], queue, queue .. ':leases', ARGV[3 + count + i], i, tonumber(verb))
  end
end
return replies
