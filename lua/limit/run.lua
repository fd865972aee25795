-- Applies a list of operations to counters, at most once and only before a deadline.
--
-- KEYS: the run's receipt, then counters, their plan records and the markers of adjustments.
-- ARGV: a flat MessagePack list (see filter/core/src/limit/script.rs), and the worker's nonce.
-- The reply is a flat list too, and is kept as the receipt. Times are in microseconds.
local modules, load_plans = ...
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

local plans

-- How long a key outlives its count. In that time, retention.lua can reach it after a change of rate,
-- which may involve a restart. `Plan::grace_period` is the same.
local function get_grace(period)
  return period > 5e6 and 1e7 or period > 1e6 and 2 * period or 1e6
end

-- A negative key index means that several plans share the counter, and that they follow the charge.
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
    if index < 0 then
      plans, c.key = plans or load_plans(now, stored, get_grace), KEYS[-index]
      at = plans.open(c, algorithms[id], -index, input, at)
      return c
    end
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
    elseif c.state and requests == 0 then
      mark = c.state.tag
    elseif c.state and c.room < 1 then
      plans.deny(c)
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
    plans.reset(c)
  end
end

for _, c in pairs(counters) do
  if c.is_changed then
    local lifetime, value = c.algorithm.save(c)
    local ms = ceil((lifetime + get_grace(c.period)) / 1000)
    if value then
      call('SET', c.key, value, 'PX', ms)
    else
      call('PEXPIRE', c.key, ms)
    end
  end
end

if plans then
  plans.flush(reply)
end

local receipt = cmsgpack.pack(reply)
call('SET', KEYS[1], receipt, 'PX', ceil((not_after - now + timeout) / 1000) + 100)
return receipt
