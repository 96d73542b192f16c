-- The decisions made for each request_id, kept for at least REQUEST_TTL_MS.
-- An entry is a Replay for each position, as consecutive MessagePack values. Entries share small
-- hashes, which cost a fifth of a key each. A hash takes entries for one TTL, and then replaces
-- its predecessor and lives for another.
local requests = {}

-- Returns the entry of `request`, a RequestReference, as a list of values, or nil.
function requests.load_entry(request)
  local field = request[RequestReference.FIELD]
  local format_1_key = request[RequestReference.FORMAT_1_KEY]
  local packed = redis.call('HGET', KEYS[request[RequestReference.CURRENT_KEY]], field)
    or redis.call('HGET', KEYS[request[RequestReference.PREVIOUS_KEY]], field)
  if packed then return {cmsgpack.unpack(packed)} end
  packed = format_1_key and redis.call('GET', KEYS[format_1_key])
  return packed and cmsgpack.unpack(packed) or nil
end

function requests.pack_replay(status, code, propensity, locator)
  return cmsgpack.pack(status, code, propensity, locator)
end

-- Stores `packed`, one or more results of pack_replay, as the entry of `request`.
function requests.store_entry(request, packed)
  local key = KEYS[request[RequestReference.CURRENT_KEY]]
  local ttl = redis.call('PTTL', key)
  if ttl >= 0 and ttl < Constant.REQUEST_TTL_MS then
    redis.call('RENAME', key, KEYS[request[RequestReference.PREVIOUS_KEY]])
  end
  redis.call('HSET', key, request[RequestReference.FIELD], packed)
  if ttl < Constant.REQUEST_TTL_MS then redis.call('PEXPIRE', key, 2 * Constant.REQUEST_TTL_MS) end
end

return requests
