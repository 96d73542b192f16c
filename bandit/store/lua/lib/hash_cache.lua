-- The MessagePack values of one hash, each read and written at most once in a call.
local hash_cache = {}

function hash_cache.open(key)
  local cache, values, modified = {}, {}, {}

  -- Returns the value of `field`, or false.
  function cache.get_value(field)
    if values[field] == nil then
      local packed = redis.call('HGET', key, field)
      values[field] = packed and cmsgpack.unpack(packed)
    end
    return values[field]
  end

  function cache.set_value(field, value) values[field], modified[field] = value, value end

  -- Returns the array in `field` for the caller to modify. A new one has `size` zeros.
  function cache.edit_array(field, size)
    local array = modified[field] or cache.get_value(field)
    if not array then
      array = {}
      for index = 1, size do array[index] = 0 end
    end
    values[field], modified[field] = array, array
    return array
  end

  function cache.save()
    for field, value in pairs(modified) do redis.call('HSET', key, field, cmsgpack.pack(value)) end
  end

  return cache
end

return hash_cache
