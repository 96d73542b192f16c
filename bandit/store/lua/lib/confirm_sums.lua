-- The running sums over units, by variant, period and part. `unit` is always a ConfirmUnit, which
-- these functions modify and the caller stores.
local hash_cache = require('hash_cache')
local cell_sums = require('cell_sums')

local confirm_sums = {}
local old_vector, new_vector = {}, {}

-- Fills `vector` with the entries of `series` in a unit's `values`, with each total capped.
local function read_vector(vector, values, series)
  local offset, size, cap = series[Series.UNIT_OFFSET], series[Series.SIZE], series[Series.CAP]
  for i = 1, size do vector[i] = values[offset + i] end
  if cap then
    for i = series[Series.FIRST_STEP] + 2, size, 2 do vector[i] = math.min(vector[i], cap) end
  end
end

-- Returns the sums in the hash `cells_key`, laid out by `layout`, a SumsLayout. Each cluster's own
-- sums are in the hash `details_key`.
function confirm_sums.open(cells_key, details_key, layout)
  local sums, cells, details = {}, hash_cache.open(cells_key), nil
  local all_series = layout[SumsLayout.SERIES]
  local current_unit, groups, is_pooled

  -- Returns, for each of the first `part_count` parts of `unit`, its cell or its cluster's sums.
  local function load_groups(unit, part_count)
    local cluster_id = unit[ConfirmUnit.CLUSTER_ID]
    if unit ~= current_unit then
      current_unit, groups = unit, {}
      is_pooled = cluster_id ~= '' and layout[SumsLayout.POOLS_CLUSTERS]
    end
    for index = #groups + 1, part_count do
      local part = unit[ConfirmUnit.PARTS][index]
      local sizes = layout[part == 0 and SumsLayout.OVERALL_SIZES or SumsLayout.PART_SIZES]
      if is_pooled then
        details = details or hash_cache.open(details_key)
        groups[index] = require('cluster_sums').open(cells, details, unit, part, sizes)
      else
        local field = string.format('%d:%d:%d:', unit[ConfirmUnit.VARIANT], unit[ConfirmUnit.PERIOD], part)
        groups[index] = cells.edit_array(field .. cluster_id, sizes[ArraySizes.CELL])
      end
    end
  end

  -- Returns the values of a new unit.
  function sums.create_values()
    local values = {}
    for index = 1, layout[SumsLayout.UNIT_SIZE] do values[index] = 0 end
    return values
  end

  -- Counts the new `unit`. `covariates` maps series numbers to its values.
  function sums.add_unit(unit, covariates)
    load_groups(unit, #unit[ConfirmUnit.PARTS])
    for _, group in ipairs(groups) do
      if is_pooled then group.add_unit(all_series, covariates) else group[1] = group[1] + 1 end
    end
    local values = unit[ConfirmUnit.VALUES]
    for number, covariate in pairs(covariates) do
      local series = all_series[number]
      local offset = series[Series.UNIT_OFFSET]
      values[offset + 1], values[offset + 2] = 1, covariate
      if not is_pooled then
        for index = 1, series[Series.HAS_PARTS] and #groups or 1 do
          cell_sums.add_covariate(groups[index], series, covariate)
        end
      end
    end
  end

  -- Replaces the vector `old` of `unit` by `new` in the sums of `series`.
  function sums.replace_vector(unit, series, old, new)
    local part_count = series[Series.HAS_PARTS] and #unit[ConfirmUnit.PARTS] or 1
    load_groups(unit, part_count)
    for index = 1, part_count do
      if is_pooled then
        groups[index].replace_vector(series, old, new)
      else
        cell_sums.replace_vector(groups[index], series, old, new)
      end
    end
  end

  -- Adds `event_count` events that sum to `total` and occurred `age` ms into the unit's window.
  function sums.add_events(unit, series, age, event_count, total)
    local values, step_count = unit[ConfirmUnit.VALUES], series[Series.STEP_COUNT]
    local first_step = series[Series.FIRST_STEP]
    local first = series[Series.UNIT_OFFSET] + first_step + 1
    local last_step = step_count > 1
      and math.min(step_count - 1, math.floor(age / series[Series.SPAN_MS] * step_count)) or 0
    read_vector(old_vector, values, series)
    for i = first, first + 2 * last_step, 2 do
      values[i], values[i + 1] = values[i] + event_count, values[i + 1] + total
    end
    read_vector(new_vector, values, series)
    sums.replace_vector(unit, series, old_vector, new_vector)
    if series[Series.HAS_OUTLIER] then
      require('tails').update_largest_unit(cells, unit, series, values[first], new_vector[first_step + 2])
    elseif series[Series.HISTOGRAM_OFFSET] then
      require('tails').add_histogram_event(cells, unit, series, total)
    end
  end

  function sums.save()
    cells.save()
    if details then details.save() end
  end

  return sums
end

return confirm_sums
