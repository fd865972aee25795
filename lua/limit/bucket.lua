-- Token and leaky buckets. `used` is what the bucket lacks of being full.
--
-- Stored: the time and `used`, in 12 bytes. A bucket whose charges are settled later adds when it was
-- last full and all that it has been charged since.
local now, id = ...
local LEAKY = 5
local SHORT, LONG, FRACTION, MOST = '>I6i6', '>I6i6I6d', 65536, 2 ^ 31 - 1
local DAY, MAX_CLOCK_ERROR = 86400e6, 366 * 86400e6
local GRANT_LIFETIME, MAX_DEBT_IN_BURSTS = DAY, 10
local bucket = {}

-- `expires` is given if another plan may have written `stored`. What exceeds this plan's capacity then lasts no longer
-- than it would have under that one.
function bucket.load(c, stored, expires)
  c.used, c.time, c.born = 0, now, false
  if not stored or (#stored ~= 12 and #stored ~= 26) then
    return
  end
  local time, used, born, charged = struct.unpack(#stored == 12 and SHORT or LONG, stored)
  time, used = time * 32, used / FRACTION
  if expires and used > c.capacity then
    local ceiling = math.max(c.capacity, (expires - time) * c.count / c.period)
    used, c.is_clamped = math.min(used, ceiling), c.is_clamped or used > ceiling
  end
  if time > now + MAX_CLOCK_ERROR then
    return
  elseif time > now then
    -- The clock went back. Refilling from now on would pay for the same time twice.
    c.time = time
  elseif used > 0 then
    used = math.max(0, used - (now - time) * c.count / c.period)
  end
  c.used = used
  if charged and used ~= 0 and charged >= 0 and charged < 2 ^ 53 then
    c.born, c.charged = born * 32, charged
  end
end

function bucket.add(c, amount)
  if c.used + amount > c.capacity then
    local max_debt = math.max(MAX_DEBT_IN_BURSTS * c.capacity, DAY * c.count / c.period)
    amount = math.min(amount, math.max(0, math.floor(math.min(c.capacity + max_debt, MOST) - c.used)))
  end
  c.used = c.used + amount
  if not c.born and c.serial > 0 then
    c.born, c.charged = now, 0
  end
  if c.born then
    c.charged = c.charged + amount
  end
  return c.born and c.charged or 0
end

local function get_unrefilled(c, amount, charged_at)
  -- Less than a stored fraction was rounded away, and has not come back.
  return amount - math.floor(math.max(0, now - charged_at) * (c.count / c.period) * FRACTION) / FRACTION
end

-- Gives back only what the bucket would surely hold now, had the charge never been made. Returns true if a leaky
-- bucket refuses the refund.
function bucket.undo(c, amount, charged_at, mark)
  local rate, refund, unrefilled = c.count / c.period, 0, get_unrefilled(c, amount, charged_at)
  if id == LEAKY then
    -- `mark` is the end of the request's turn. Only the last turn can be given up.
    refund = now + (c.used - amount / 2) / rate <= mark and amount or 0
  elseif c.used < 0 then
    c.used = c.used - amount
  elseif not c.born then
    refund = unrefilled
  elseif charged_at >= c.born then
    local least_lacked = c.serial > 0 and c.charged >= mark and c.used - (c.charged - mark) or 0
    refund = math.max(unrefilled, math.min(amount, least_lacked))
  end
  c.used = c.used - math.max(0, math.min(refund, c.used))
  return id == LEAKY and refund == 0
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

-- Defines what only plans.lua calls. Every run creates its functions anew, and most runs need none of these.
function bucket.extend()
  -- Adds another plan's charge. That can empty the bucket but puts it in no debt; `excess` sums what did not fit.
  function bucket.add_shared(c, amount)
    local added = math.max(0, math.min(amount, c.capacity - c.used))
    c.excess = math.min(c.excess + amount - added, MOST)
    bucket.add(c, added)
  end

  function bucket.undo_shared(c, amount, charged_at)
    local from_excess = math.min(amount, c.excess)
    amount, c.excess = amount - from_excess, c.excess - from_excess
    if c.used < 0 then
      c.used = c.used - amount
    elseif not c.born or charged_at >= c.born then
      c.used = math.max(0, c.used - math.max(0, get_unrefilled(c, amount, charged_at)))
    end
  end

  function bucket.grant(c, amount)
    c.used = math.max(c.used - amount, id == LEAKY and 0 or -MOST)
  end

  function bucket.grant_stored(stored, amount)
    if #stored < 12 then
      return stored
    end
    local time, used = struct.unpack(SHORT, stored)
    local c = { used = used / FRACTION }
    bucket.grant(c, amount)
    return struct.pack(SHORT, time, c.used * FRACTION) .. stored:sub(13)
  end

  -- How long the key must last for the bucket to refill, debt aside.
  function bucket.get_retention(c)
    return math.min(c.used, c.capacity) * c.period / c.count
  end
end

return bucket
