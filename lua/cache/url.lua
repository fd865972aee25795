-- Everything that Redis knows about one URL lives in the hash KEYS[1]. ARGV[1] names the operation.
--
--   g               the generation: a fill that began under another one may not store
--   p               the ID of the write whose invalidation the hash is known to follow
--   w               the time of the last write whose outcome is unknown
--   n               the last fencing token handed out
--   v<selector>     the header names in Vary
--   r<variant>      a record, as MessagePack (see `load`)
--   h<variant>      the head of a stored response
--   b<body><index>  one chunk of a body
--
-- Every operation can be sent twice. Times are Redis's own, in milliseconds.
local key = KEYS[1]
local MAX_VARIANTS = 32
local LONGEST_FILL = 60000
local FIRST_BACKOFF, LONGEST_BACKOFF = 1000, 8000
local BODY_ID_LENGTH = 16
-- After a write with an unknown outcome, nothing is stored during the hold. For the rest of the window, an entry
-- lasts at most half of the time since the write.
local PENDING_WRITE_HOLD, PENDING_WRITE_WINDOW = 30000, 600000
-- The record of such a write may use memory that entries may not.
local PENDING_WRITE_MEMORY = 0.85

local clock = redis.call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)

-- A record holds `selector` and any of:
--   an entry   version, token, body, provenance, stored_at, expires_at, purged_at
--   a fill     fill_until, staging, and for the one that others wait for: owner, lease, lease_until
--   holds      anonymous_until, credentialed_until (uncacheable); backoff_until, failure, failures
local function load(packed)
  if packed then
    local ok, record = pcall(cmsgpack.unpack, packed)
    if ok and type(record) == 'table' then return record end
  end
  return {}
end

local function read(variant) return load(redis.call('HGET', key, 'r' .. variant)) end
local function save(variant, record) redis.call('HSET', key, 'r' .. variant, cmsgpack.pack(record)) end
local function left(time) return math.max(0, (tonumber(time) or 0) - now) end
local function get_remaining_ms(start, duration) return left((tonumber(start) or -duration) + duration) end

local function forget_entry(record)
  record.version, record.body, record.stored_at, record.expires_at, record.purged_at = nil, nil, nil, nil, nil
  record.provenance = nil
end

local function end_lease(record)
  record.owner, record.lease, record.lease_until, record.fill_until, record.staging = nil, nil, nil, nil, nil
end

local function end_backoff(record)
  record.backoff_until, record.failure, record.failures = nil, nil, nil
end

-- Drops what has expired or is over the cap, and gives the hash the TTL of what is left.
local function sweep(spared)
  local fields, kept = redis.call('HKEYS', key), {}
  for _, field in ipairs(fields) do
    if field:sub(1, 1) == 'r' then
      local record = read(field:sub(2))
      record.variant = field:sub(2)
      record.ttl = math.max(left(record.expires_at), left(record.fill_until), left(record.anonymous_until),
        left(record.credentialed_until), left(record.backoff_until))
      record.rank = record.variant == spared and math.huge or tonumber(record.stored_at) or 0
      if record.ttl > 0 then kept[#kept + 1] = record end
    end
  end
  table.sort(kept, function(a, b) return a.rank > b.rank end)

  local used = { g = true, n = true, p = true, w = true }
  local ttl = get_remaining_ms(redis.call('HGET', key, 'w'), PENDING_WRITE_WINDOW)
  for index = 1, math.min(#kept, MAX_VARIANTS) do
    local record = kept[index]
    ttl = math.max(ttl, record.ttl)
    used['r' .. record.variant] = true
    used['v' .. tostring(record.selector)] = true
    used['b' .. tostring(record.staging)] = true
    if left(record.expires_at) > 0 then
      used['h' .. record.variant] = true
      used['b' .. tostring(record.body)] = true
    end
  end
  if ttl == 0 then return redis.call('UNLINK', key) end
  for _, field in ipairs(fields) do
    local name = field:sub(1, 1) == 'b' and field:sub(1, 1 + BODY_ID_LENGTH) or field
    if not used[name] then redis.call('HDEL', key, field) end
  end
  redis.call('PEXPIRE', key, ttl)
end

local operations = {}

-- Deletes the hash, unless it was made after the write `id`. `is_pending` is '1' if that write's outcome is unknown.
function operations.purge(id, is_pending, default_cap)
  local previous = redis.pcall('HMGET', key, 'p', 'w')
  if not id or previous[1] ~= id or is_pending == '1' then redis.call('UNLINK', key) end
  local written_at = is_pending == '1' and not is_full(default_cap, 0, PENDING_WRITE_MEMORY) and now or previous[2]
  local ttl = get_remaining_ms(written_at, PENDING_WRITE_WINDOW)
  if ttl > 0 and redis.pcall('HSET', key, 'w', written_at) == 1 then redis.call('PEXPIRE', key, ttl) end
  return 'done'
end

-- Returns {time, vary} if the caller's guess at Vary was wrong, else {time, entry, claim}.
-- The entry is {} or {version, age, time since a soft purge or -1, head, body, provenance}; the last three are left out
-- if the caller has that version. A claim is made where there is no entry, or where the caller's is to be replaced.
function operations.look_up(selector, vary, variant, alias, have, replace, wanted, class, owner, lease, not_after,
                            default_cap, write)
  if write ~= '' then operations.purge(write) end
  local found = redis.pcall('HMGET', key, 'g', 'n', 'v' .. selector, 'r' .. variant, 'w')
  if found.err or (found[3] and found[3]:find('[^%w_.,-]')) then
    redis.call('UNLINK', key)
    found = {}
  end
  if get_remaining_ms(found[5], PENDING_WRITE_HOLD) > 0 then return { micros, {}, { 'pending' } } end
  if found[3] and found[3] ~= vary then return { micros, found[3] } end

  local record = load(found[4])
  local source, stored, entry = variant, record, {}
  if left(stored.expires_at) == 0 and alias ~= '' then source, stored = alias, read(alias) end
  if left(stored.expires_at) > 0 then
    entry = { stored.version, now - stored.stored_at, stored.purged_at and now - stored.purged_at or -1 }
    if stored.version ~= have then
      entry[4] = redis.call('HGET', key, 'h' .. source) or ''
      entry[5] = stored.inline and redis.call('HGET', key, 'b' .. stored.body .. '0') or ''
      entry[6] = stored.provenance or ''
    end
    -- A newer version may spare the caller a wait. One who asks for a token does not wait, and must not starve.
    if replace == '0' or (stored.version ~= have and wanted ~= 'token') then return { micros, entry, {} } end
  end
  -- Nobody would use or release a claim that is made after its caller gave up.
  if wanted == 'none' or micros > tonumber(not_after) then return { micros, entry, {} } end

  local kind, lasts = wanted, 0
  if left(record.backoff_until) > 0 then
    kind, lasts = record.failure, left(record.backoff_until)
  elseif left(record[class .. '_until']) > 0 then
    kind = 'token'
  elseif wanted == 'lease' and left(record.lease_until) > 0 and record.owner ~= owner then
    return { micros, entry, { 'busy' } }
  end
  if not found[4] and is_full(default_cap, 0) then return { micros, entry, { 'full' } } end

  local generation, token = found[1], tonumber(found[2])
  if not (generation and token) then generation, token = owner .. clock[1] .. clock[2], 0 end
  token = math.max(token, tonumber(record.token) or 0) + 1
  record.selector, record.fill_until = selector, now + LONGEST_FILL
  if kind == 'lease' then record.owner, record.lease, record.lease_until = owner, token, now + lease end
  if type(redis.pcall('HSET', key, 'g', generation, 'n', token, 'r' .. variant, cmsgpack.pack(record))) == 'table' then
    return { micros, entry, { 'full' } }
  end
  if write ~= '' then redis.call('HSET', key, 'p', write) end
  if found[1] and not found[4] then
    sweep(variant)
  elseif redis.call('PTTL', key) < LONGEST_FILL then
    redis.call('PEXPIRE', key, LONGEST_FILL)
  end
  return { micros, entry, { kind, generation, token, lasts } }
end

-- Writes one chunk of a large body ahead of `store`, so that no single command is large.
function operations.stage(generation, claimed, default_cap, body, index, chunk)
  if redis.call('HGET', key, 'g') ~= generation then return 'refused' end
  if is_full(default_cap, #chunk) then return 'full' end
  local record = read(claimed)
  record.staging = body
  redis.call('HSET', key, 'b' .. body .. index, chunk, 'r' .. claimed, cmsgpack.pack(record))
  return 'done'
end

-- Stores a response and ends its fill. `last_chunk` is empty where the whole body is in the hash already.
function operations.store(generation, claimed, default_cap, token, class, selector, vary, variant, alias,
                          version, ttl, head, body, chunks, inline, last_chunk, provenance, claimed_vary)
  token, chunks, ttl = tonumber(token), tonumber(chunks), tonumber(ttl)
  local current_generation, current_vary, written_at = unpack(redis.call('HMGET', key, 'g', 'v' .. selector, 'w'))
  if current_generation ~= generation then return 'refused' end
  -- Another response has changed Vary during this fill, so this one may lack a name.
  if current_vary and current_vary ~= claimed_vary and current_vary ~= vary then return 'refused' end
  if get_remaining_ms(written_at, PENDING_WRITE_WINDOW) > 0 then
    ttl = math.min(ttl, math.floor((now - written_at) / 2))
  end
  local current = read(variant)
  if current.version == version then return 'done' end
  if (tonumber(current.token) or 0) >= token then return 'refused' end
  if is_full(default_cap, #head + #last_chunk) then return 'full' end
  for index = 0, chunks - (last_chunk == '' and 1 or 2) do
    if redis.call('HEXISTS', key, 'b' .. body .. index) == 0 then return 'incomplete' end
  end

  if alias ~= '' and (tonumber(read(alias).token) or 0) >= token then alias = '' end
  if last_chunk ~= '' then redis.call('HSET', key, 'b' .. body .. (chunks - 1), last_chunk) end
  redis.call('HSET', key, 'v' .. selector, vary)
  for _, name in ipairs({ claimed ~= variant and claimed or '', variant, alias }) do
    if name ~= '' then
      local record = read(name)
      if (tonumber(record.lease) or 0) <= token then end_lease(record) end
      end_backoff(record)
      forget_entry(record)
      record[class .. '_until'] = nil
      if name == variant or name == alias then
        record.selector, record.version, record.token, record.body = selector, version, token, body
        record.stored_at, record.expires_at, record.inline = now, now + ttl, inline == '1'
        record.provenance = provenance
        redis.call('HSET', key, 'h' .. name, head)
      end
      save(name, record)
    end
  end
  sweep(variant)
  return 'done'
end

-- Ends a fill that stored nothing, and remembers why. `obsolete` is the version that the origin has replaced.
function operations.release(generation, claimed, default_cap, token, class, why, hold, obsolete)
  if redis.call('HGET', key, 'g') ~= generation then return 'refused' end
  local record, backoff = read(claimed), 0
  if record.lease == tonumber(token) then end_lease(record) end
  if not record.lease and redis.call('HGET', key, 'n') == token then record.fill_until = nil end
  if record.version == obsolete then forget_entry(record) end
  if why == 'uncacheable' and not is_full(default_cap, 0) then
    record[class .. '_until'] = now + hold
  elseif why == 'error' or why == 'unreachable' then
    if left(record.backoff_until) == 0 then
      record.failures = (tonumber(record.failures) or 0) + 1
      record.backoff_until = now + math.min(FIRST_BACKOFF * 2 ^ (record.failures - 1), LONGEST_BACKOFF)
    end
    record.failure, backoff = why, left(record.backoff_until)
  end
  save(claimed, record)
  sweep(claimed)
  return backoff
end

function operations.read_chunk(body, index)
  return redis.call('HGET', key, 'b' .. body .. index) or ''
end

-- Makes every entry stale, and fences off the fills under way.
function operations.soft_purge(new_generation)
  if redis.call('TYPE', key).ok ~= 'hash' then return 'done' end
  -- A full Redis refuses the write, but never a delete.
  if type(redis.pcall('HSET', key, 'g', new_generation)) == 'table' then return operations.purge() end
  for _, field in ipairs(redis.call('HKEYS', key)) do
    if field:sub(1, 1) == 'r' then
      local record = read(field:sub(2))
      end_lease(record)
      record.purged_at = record.purged_at or now
      save(field:sub(2), record)
    end
  end
  sweep()
  return 'done'
end

return operations[ARGV[1]](unpack(ARGV, 2))
