-- A counter that several plans share. It wraps an algorithm, and has the same functions.
--
-- The counter has a track for each period (in a bucket, for each refill rate). A request is checked against the track
-- of its own plan, and charged to that and to the tracks of the other plans in its input. Any other track is a
-- snapshot: it is not charged, and is kept until it expires. A plan without a current track starts from the stored
-- value that gives it the highest count.
--
-- The counter's key holds the fullest track, so a script that knows one plan alone reads it. The plan record, a second
-- key, is a MessagePack list: the tag of the latest request's plan, the number of current tracks, and then each track's
-- ID, expiry, excess and value. The record is left out where the counter's key says everything.
local now, stored, get_grace = ...
local KEEP_TAG, PLAN_FIELDS, MAX_TRACKS = -1, 6, 12
-- The clock is read once in a run, and TTLs are rounded to milliseconds.
local TOLERANCE = 1e5
local call, max = redis.call, math.max
local plans, states = {}, {}

local function is_number(value)
  return type(value) == 'number' and value >= 0 and value <= 2 ^ 53
end

local function decode_record(state, record)
  for at = 3, #record, 4 do
    local id, expires, excess, value = unpack(record, at, at + 3)
    if is_number(id) and is_number(expires) and is_number(excess) and type(value) == 'string' then
      local is_current = (at + 1) / 4 <= record[2]
      local track = { id = id, expires = expires, excess = excess, value = value, is_current = is_current }
      table.insert(state.tracks, track)
      state.is_in_sync = state.is_in_sync or is_current and value == (state.value or '')
    end
  end
  state.tag = record[1]
end

local function read_state(index, record_index, limit_mask, algorithm)
  local state = {
    key = KEYS[index], value = stored[index], record_key = KEYS[record_index], has_record = stored[record_index],
    algorithm = algorithm, tag = 0, tracks = {},
  }
  local is_valid, record = pcall(cmsgpack.unpack, stored[record_index] or '')
  is_valid = is_valid and type(record) == 'table' and is_number(record[1]) and is_number(record[2])
  if is_valid and #record > 3 then
    decode_record(state, record)
  end
  if state.is_in_sync then
    return state
  elseif #state.tracks == 1 then
    -- With one track, the key alone has the count.
    state.tracks = {}
  end
  -- The key was last written without a record, under a plan of which only the TTL tells.
  local ttl = (state.value or algorithm.has_members) and call('PTTL', state.key) or -2
  if ttl ~= -2 then
    for _, track in ipairs(state.tracks) do
      track.is_current = false
    end
    local expires = now + max(0, ttl) * 1000
    -- retention.lua leaves the former expiry, the new one, and the limits for which it meant the new one.
    local is_retained = is_valid and #record == 3 and is_number(record[3]) and math.abs(record[2] - expires) < TOLERANCE
    if is_retained and bit.band(record[3], limit_mask) ~= limit_mask then
      expires = record[1]
    end
    state.unnamed = { id = 0, expires = expires, excess = 0, value = state.value or '' }
    table.insert(state.tracks, state.unnamed)
  end
  return state
end

local function load_level(level, state)
  local algorithm, fullest, highest = state.algorithm, nil, -math.huge
  level.excess = 0
  for _, track in ipairs(state.tracks) do
    if track.is_current and track.id == level.id then
      level.excess = track.excess
      return algorithm.load(level, track.value)
    end
  end
  for _, track in ipairs(state.tracks) do
    algorithm.load(level, track.value, track.expires)
    if level.used > highest then
      fullest, highest = track, level.used
    end
  end
  algorithm.load(level, fullest and fullest.value, fullest and fullest.expires)
end

-- How long the counter keeps tracks of plans that the charge did not name.
local function get_snapshot_lifetime(state)
  local is_named, expires = {}, now
  for _, level in ipairs(state.last_opened.levels) do
    is_named[level.id] = true
  end
  for _, track in ipairs(state.tracks) do
    expires = (is_named[track.id] or track.is_redundant) and expires or max(expires, track.expires)
  end
  return expires - now
end

-- Whether the key would expire before the plan of `c` has stopped counting what it holds.
local function expires_early(c)
  local state = c.state
  local required = c.used > 0 and now + state.algorithm.get_retention(c) - TOLERANCE or 0
  for _, track in ipairs(state.tracks) do
    required = track.expires < required and required or 0
  end
  return required > 0 and now + call('PTTL', state.key) * 1000 < required
end

-- Loads `c` and the other plans that follow it in `input` from `at`. Returns the index after them.
function plans.open(c, algorithm, index, input, at)
  if not algorithm.grant then
    algorithm.extend()
  end
  local state = states[index] or read_state(index, input[at], input[at + 5], algorithm)
  states[index], state.charge_number, state.last_opened = state, input[at + 1], c
  c.algorithm, c.state, c.tag, c.id, c.levels, c.is_changed = plans, state, input[at + 2], input[at + 3], { c }, true
  local other_count = input[at + 6]
  c.is_settled, at = input[at + 4] == 1, at + 7
  for i = 1, other_count do
    c.levels[i + 1] = {
      id = input[at], capacity = input[at + 1], count = input[at + 2], period = input[at + 3], edge = input[at + 4],
      next_period = input[at + 5], key = c.key, serial = c.serial,
    }
    at = at + PLAN_FIELDS
  end
  c.lifetime, c.grace = 0, 0
  for _, level in ipairs(c.levels) do
    if not algorithm.has_members then
      load_level(level, state)
    end
    c.lifetime, c.grace = max(c.lifetime, (algorithm.save(level))), max(c.grace, get_grace(level.period))
  end
  if state.unnamed then
    state.unnamed.is_redundant = not c.is_clamped and state.unnamed.expires <= now + c.lifetime + c.grace + TOLERANCE
  end
  if algorithm.has_members then
    algorithm.load_shared(c, get_snapshot_lifetime(state) > 0)
  end
  state.expires_early = state.expires_early or not state.last_written and expires_early(c)
  return at
end

-- Replaces the state's current tracks by the levels of `c`.
local function commit(c)
  local state, tracks, is_replaced, fullest = c.state, {}, {}, c
  for i, level in ipairs(c.levels) do
    local lifetime, value = state.algorithm.save(level)
    local expires, excess = math.min(now + math.ceil(lifetime), 2 ^ 53), level.used > 0 and level.excess or 0
    tracks[i] = { id = level.id, expires = expires, excess = excess, value = value or '', is_current = true }
    is_replaced[level.id] = true
    if level == c or level.used > fullest.used then
      fullest, state.value = level, value
    end
  end
  table.sort(state.tracks, function(one, other) return one.expires > other.expires end)
  for _, track in ipairs(state.tracks) do
    if track.expires > now and not (is_replaced[track.id] or track.is_redundant) and #tracks < MAX_TRACKS then
      tracks[#tracks + 1], track.is_current = track, false
    end
  end
  state.tracks, state.unnamed, state.last_written = tracks, nil, c
  state.tag = c.tag == KEEP_TAG and state.tag or c.tag
end

function plans.add(c, amount, held)
  local algorithm = c.state.algorithm
  local mark = algorithm.add(c, amount, held)
  for i = 2, #c.levels do
    algorithm.add_shared(c.levels[i], amount)
  end
  commit(c)
  return mark
end

function plans.undo(c, amount, charged_at, mark)
  local algorithm = c.state.algorithm
  local is_refused = algorithm.undo(c, amount, charged_at, mark)
  for i = 2, is_refused and 1 or #c.levels do
    algorithm.undo_shared(c.levels[i], amount, charged_at)
  end
  commit(c)
end

function plans.grant(c, amount)
  local algorithm = c.state.algorithm
  for i = 1, algorithm.has_members and 1 or #c.levels do
    algorithm.grant(c.levels[i], amount)
  end
  for _, track in ipairs(algorithm.has_members and {} or c.state.tracks) do
    track.value = algorithm.grant_stored(track.value, amount)
  end
  commit(c)
end

function plans.reset(c)
  local state = c.state
  call('UNLINK', state.key, state.record_key)
  state.tracks, state.unnamed, state.last_written, state.has_record, state.tag = {}, nil, nil, false, 0
end

-- Records the plan of a denied request, and keeps the key for as long as that plan needs it.
function plans.deny(c)
  if c.state.expires_early or c.used > 0 and c.tag ~= KEEP_TAG and c.tag ~= c.state.tag then
    commit(c)
  end
end

function plans.wait(c)
  return c.state.algorithm.wait(c)
end

function plans.until_full(c)
  return c.state.algorithm.until_full(c)
end

local function write_state(state)
  local c, expires = state.last_written, now
  local record, has_snapshots = { state.tag, #c.levels }, #state.tracks > #c.levels
  for _, track in ipairs(state.tracks) do
    local length = #record
    record[length + 1], record[length + 2] = track.id, track.expires
    record[length + 3], record[length + 4], expires = track.excess, track.value, max(expires, track.expires)
  end
  local ms = math.ceil((expires - now + c.grace) / 1000)
  if state.value then
    call('SET', state.key, state.value, 'PX', ms)
  else
    state.algorithm.trim(c, has_snapshots)
    call('PEXPIRE', state.key, ms)
  end
  if state.tag ~= 0 or #state.tracks > 1 then
    call('SET', state.record_key, cmsgpack.pack(record), 'PX', ms)
  elseif state.has_record then
    call('UNLINK', state.record_key)
  end
end

-- Writes the changed counters. For each that shows a change of rate, appends to `reply` the number of its charge, the
-- lifetime of its snapshots, and whether its key was to expire early.
function plans.flush(reply)
  for _, state in pairs(states) do
    if state.last_written then
      write_state(state)
    end
    local length, lifetime = #reply, get_snapshot_lifetime(state)
    if lifetime > 0 or state.expires_early then
      reply[length + 1], reply[length + 2] = state.charge_number, lifetime
      reply[length + 3] = state.expires_early and 1 or 0
    end
  end
end

return plans
