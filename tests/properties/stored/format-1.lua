-- The limit script of the first release, which writes stored format 1 and knows no plan records. Never edit it.
-- luacheck: ignore 421 431
local bucket = function(...)
-- Token and leaky buckets. `used` is what the bucket lacks of being full.
--
-- Stored: the time and `used`, in 12 bytes. A bucket whose charges are settled later adds when it was
-- last full and all that it has been charged since.
local now, id = ...
local LEAKY = 5
local SHORT, LONG, FRACTION, MOST = '>I6i6', '>I6i6I6d', 65536, 2 ^ 31 - 1
local GRANT_LIFETIME = 86400e6
local bucket = {}

function bucket.load(c, stored)
  c.used, c.time, c.born = 0, now, false
  if not stored or (#stored ~= 12 and #stored ~= 26) then
    return
  end
  local time, used, born, charged = struct.unpack(#stored == 12 and SHORT or LONG, stored)
  time, used = time * 32, used / FRACTION
  if time > now then
    -- The clock went back. Refilling from now on would pay for the same time twice.
    c.time = time
  elseif used > 0 then
    used = math.max(0, used - (now - time) * c.count / c.period)
  end
  c.used = used
  if charged and used ~= 0 then
    c.born, c.charged = born * 32, charged
  end
end

function bucket.add(c, amount)
  c.used = math.min(c.used + amount, MOST)
  if not c.born and c.serial > 0 then
    c.born, c.charged = now, 0
  end
  if c.born then
    c.charged = c.charged + amount
  end
  return c.born and c.charged or 0
end

-- Gives back only what the bucket would surely hold now, had the charge never been made.
function bucket.undo(c, amount, charged_at, mark)
  local rate, refund = c.count / c.period, 0
  -- Less than a stored fraction was rounded away, and has not come back.
  local unrefilled = amount - math.floor(math.max(0, now - charged_at) * rate * FRACTION) / FRACTION
  if id == LEAKY then
    -- `mark` is the end of the request's turn. Only the last turn can be given up.
    refund = now + (c.used - amount / 2) / rate <= mark and amount or 0
  elseif c.used < 0 then
    c.used = c.used - amount
  elseif not c.born then
    refund = unrefilled
  elseif charged_at >= c.born then
    local least_lacked = c.serial > 0 and c.used - (c.charged - mark) or 0
    refund = math.max(unrefilled, math.min(amount, least_lacked))
  end
  c.used = c.used - math.max(0, math.min(refund, c.used))
end

function bucket.grant(c, amount)
  c.used = math.max(c.used - amount, id == LEAKY and 0 or -MOST)
end

local function until_lacking(c, amount)
  return c.time - now + math.max(0, c.used - amount) * c.period / c.count
end

function bucket.wait(c)
  local wait = until_lacking(c, c.capacity - c.amount)
  if not c.is_changed and wait > 1e6 then
    -- A key written under a higher rate expires sooner than this rate would refill it.
    return math.min(wait, redis.call('PTTL', c.key) * 1000 + 1000)
  end
  return wait
end

function bucket.until_full(c)
  return until_lacking(c, 0)
end

function bucket.save(c)
  local lifetime = c.used < 0 and GRANT_LIFETIME or math.min(until_lacking(c, 0), 2 ^ 52)
  local time, used = c.time / 32, math.ceil(c.used * FRACTION)
  if c.born then
    return lifetime, struct.pack(LONG, time, used, c.born / 32, c.charged)
  end
  return lifetime, struct.pack(SHORT, time, used)
end

return bucket
end
local window = function(...)
-- Fixed and sliding windows. Windows last `period` before `edge`, and `next_period` from it on.
--
-- Stored: when it was written, when counting began, this window's count and, if it slides, the last one's.
local now, id = ...
local slides = id == 3
local FORMAT, LENGTH = slides and '>I6I6dd' or '>I6I6d', slides and 28 or 20
local window = {}

local function weigh(c)
  c.used = c.current + c.previous * math.min(1, (c.ends - now) / c.length)
end

function window.load(c, stored)
  local written, born, current, previous = 0, 0, 0, 0
  if stored and #stored == LENGTH then
    written, born, current, previous = struct.unpack(FORMAT, stored)
    written, born, previous = written * 32, born * 32, slides and previous or 0
  end
  -- A clock that went back must not open an old window again.
  c.time = math.max(now, written)
  c.length = c.time < c.edge and c.period or c.next_period
  local starts = c.time - (c.time - c.edge) % c.length
  c.ends = starts + c.length
  if written >= starts then
    c.born, c.current, c.previous = born, current, previous
  elseif slides and written >= starts - c.length then
    c.born, c.current, c.previous = born, 0, current
  else
    c.born, c.current, c.previous = now, 0, 0
  end
  weigh(c)
end

function window.add(c, amount)
  c.current, c.used = c.current + amount, c.used + amount
  return 0
end

function window.undo(c, amount, charged_at)
  local starts = c.ends - c.length
  if charged_at >= math.max(c.born, starts) then
    c.current = c.current - amount
  elseif slides and charged_at >= math.max(c.born, starts - c.length) then
    c.previous = c.previous - amount
  end
  weigh(c)
end

function window.grant(c, amount)
  window.add(c, -amount)
end

function window.wait(c)
  local allowed, left = c.capacity - c.amount, c.ends - now
  if not slides then
    return left
  elseif c.current <= allowed then
    return left - c.length * (allowed - c.current) / c.previous
  end
  return left + c.length * (1 - allowed / c.current)
end

function window.until_full(c)
  return c.ends - now + (slides and c.current > 0 and c.length or 0)
end

function window.save(c)
  local lifetime = c.ends - now + (slides and c.length or 0)
  return lifetime, struct.pack(FORMAT, c.time / 32, c.born / 32, c.current, c.previous)
end

return window
end
local log = function(...)
-- Sliding logs and concurrency slots: a sorted set with a member for each unit, which counts for `period`.
--
-- A member is the worker's nonce, the charge's serial and the unit's number, so adding it again renews a slot
-- and leaves a log as it was.
local now, id, nonce = ...
local CONCURRENCY = 6
local call = redis.call
local log = {}

local function member(c, unit)
  return nonce .. struct.pack('>I6I2', c.serial, unit)
end

local function until_gone(c, rank)
  local score = call('ZRANGE', c.key, rank, rank, 'WITHSCORES')[2]
  return score and score + c.period - now or 0
end

function log.load(c)
  c.used, c.is_renewed = call('ZCARD', c.key), false
  if c.used > 0 then
    c.used = c.used - call('ZREMRANGEBYSCORE', c.key, '-inf', now - c.period)
  end
end

-- `held` units of this charge are there already. Debt beyond the capacity would block no longer.
function log.add(c, amount, held)
  for unit = held + 1, math.min(held + amount, c.capacity) do
    c.used, c.is_renewed = c.used + call('ZADD', c.key, id == CONCURRENCY and 'GT' or 'NX', now, member(c, unit)), true
  end
  return held + amount
end

function log.undo(c, amount, _, held)
  for unit = held - amount + 1, held do
    c.used = c.used - call('ZREM', c.key, member(c, unit))
  end
end

function log.grant(c, amount)
  c.used = c.used - call('ZREMRANGEBYRANK', c.key, 0, math.min(amount, c.used) - 1)
end

function log.wait(c)
  return until_gone(c, c.used + c.amount - c.capacity - 1)
end

function log.until_full(c)
  return c.is_renewed and c.period or until_gone(c, -1)
end

function log.save(c)
  return c.period
end

return log
end
local run = function(...)
-- Applies a list of operations to counters, at most once and only before a deadline.
--
-- KEYS: the run's receipt, then counters and the markers of adjustments.
-- ARGV: a flat MessagePack list (see filter/core/src/limit/script.rs), and the worker's nonce.
-- The reply is a flat list too, and is kept as the receipt. Times are in microseconds.
local modules = ...
local TAKE, ADJUST, GRANT = 1, 2, 3
local CHARGE_FIELDS = 9
local call, floor, ceil = redis.call, math.floor, math.ceil

local stored = call('MGET', unpack(KEYS))
if stored[1] then
  return stored[1]
end

local input, clock = cmsgpack.unpack(ARGV[1]), call('TIME')
-- Whole steps of 32 microseconds fit in the six bytes that a counter has for a time.
local now = clock[1] * 1e6 + floor(clock[2] / 32) * 32
local serial, not_after, timeout = input[1], input[2], input[3]
if now > not_after or now < not_after - timeout - 1e6 then
  return cmsgpack.pack({ serial, now, 0 })
end

local algorithms, counters, reply, at, length = {}, {}, { serial, now, 1 }, 4, 3

local function read_charge()
  local index, id = input[at], input[at + 1]
  local loaded = counters[index]
  local c = loaded or {
    key = KEYS[index], algorithm = false, is_changed = false, used = 0, room = 0, amount = 0, capacity = 0,
    count = 0, period = 0, edge = 0, next_period = 0, serial = 0,
  }
  c.amount, c.capacity, c.count, c.period = input[at + 2], input[at + 3], input[at + 4], input[at + 5]
  c.edge, c.next_period, c.serial = input[at + 6], input[at + 7], input[at + 8]
  at = at + CHARGE_FIELDS
  if not loaded then
    algorithms[id] = algorithms[id] or modules[id](now, id, ARGV[2])
    counters[index], c.algorithm = c, algorithms[id]
    c.algorithm.load(c, stored[index])
  end
  return c
end

-- Admits as many of `requests` alike as every counter has room for. With none, it only reads.
local group = {}
local function take(requests, lease, size)
  local granted = requests
  for i = 1, size do
    local c = read_charge()
    local room = floor((c.capacity - c.used) / c.amount)
    group[i], c.room = c, room
    if room < granted then
      granted = room > 0 and room or 0
    end
    if lease > 0 then
      lease = math.max(0, math.min(lease, floor((c.capacity / 2 - c.used) / c.amount) - requests))
    end
  end
  reply[length + 1], reply[length + 2], length = granted, lease, length + 2
  for i = 1, size do
    local c, wait, mark = group[i], 0, 0
    if granted > 0 then
      c.is_changed, mark = true, c.algorithm.add(c, (granted + lease) * c.amount, 0)
    end
    if c.room <= granted and (granted < requests or requests == 0) then
      wait = math.max(1, ceil(c.algorithm.wait(c)))
    end
    reply[length + 1], reply[length + 2] = ceil(c.used), ceil(c.algorithm.until_full(c))
    reply[length + 3], reply[length + 4], length = wait, mark, length + 4
  end
end

-- Corrects an earlier charge. It may be sent again in later runs, so it has a marker of its own.
local function adjust(marker, charged_at, mark, marker_ms)
  local c = read_charge()
  if marker > 0 and stored[marker] then
    return
  elseif marker > 0 then
    call('SET', KEYS[marker], '', 'PX', marker_ms)
  end
  c.is_changed = true
  if c.amount < 0 then
    c.algorithm.undo(c, -c.amount, charged_at, mark)
  else
    c.algorithm.add(c, c.amount, mark)
  end
end

while input[at] do
  local verb, first, second, third, fourth = input[at], input[at + 1], input[at + 2], input[at + 3], input[at + 4]
  at = at + 5
  if verb == TAKE then
    take(first, second, third)
  elseif verb == ADJUST then
    adjust(first, second, third, fourth)
  elseif verb == GRANT then
    local c = read_charge()
    c.is_changed = true
    c.algorithm.grant(c, c.amount)
  else
    local c = read_charge()
    call('UNLINK', c.key)
    c.algorithm.load(c, false)
  end
end

for _, c in pairs(counters) do
  if c.is_changed then
    local lifetime, value = c.algorithm.save(c)
    local ms = ceil(lifetime / 1000) + 1000
    if value then
      call('SET', c.key, value, 'PX', ms)
    else
      call('PEXPIRE', c.key, ms)
    end
  end
end

local receipt = cmsgpack.pack(reply)
call('SET', KEYS[1], receipt, 'PX', ceil((not_after - now + timeout) / 1000) + 100)
return receipt
end
return run({ bucket, window, window, log, bucket, log })
