-- Sums over clusters, pooled so that their size does not depend on the number of clusters.
-- layout.py describes a cluster's entries and a pooled cell.
local cell_sums = require('cell_sums')

local PERIOD, IS_FIRST, UNIT_COUNT = 1, 2, 3 -- the head of an entry
local cluster_sums = {}

-- Adds the outer product of `change` and `vector` to the matrix of `series` in `cell`.
local function add_product(cell, series, change, vector)
  local size = #change
  for i = 1, size do
    local factor, row = change[i], series[Series.POOLED_OFFSET] + (i - 1) * size
    if factor ~= 0 then
      for j = 1, size do cell[row + j] = cell[row + j] + factor * vector[j] end
    end
  end
end

local function add_entry(vector, entry, series)
  local offset = series[Series.CLUSTER_OFFSET]
  vector[1], vector[2] = vector[1] + entry[IS_FIRST], vector[2] + entry[UNIT_COUNT]
  for i = 1, series[Series.SIZE] do vector[2 + i] = vector[2 + i] + entry[offset + i] end
  return vector
end

local function scale_vector(vector, factor)
  local scaled = {}
  for i = 1, #vector do scaled[i] = factor * vector[i] end
  return scaled
end

-- Returns the sums of the cluster of `unit` in `part`, whose arrays have the ArraySizes `sizes`.
-- `cells` and `details` are hash caches.
function cluster_sums.open(cells, details, unit, part, sizes)
  local period, cluster = unit[ConfirmUnit.PERIOD], {}
  local entries = details.edit_array(part .. ':' .. unit[ConfirmUnit.CLUSTER_ID], 0)
  local own_entry
  for _, entry in ipairs(entries) do own_entry = entry[PERIOD] == period and entry or own_entry end
  if not own_entry then
    own_entry = {period}
    for index = 2, sizes[ArraySizes.CLUSTER] do own_entry[index] = 0 end
    entries[#entries + 1] = own_entry
  end

  local function edit_cell(cell_period)
    local field = string.format('pooled:%d:%d:%d', unit[ConfirmUnit.VARIANT], cell_period, part)
    return cells.edit_array(field, sizes[ArraySizes.POOLED])
  end
  local own_cell = edit_cell(period)

  -- With T the cluster's total through this period, TT' grows by the symmetric part of
  -- 2 change (T + change / 2)'. Each later period's share grows by that of 2 change entry'.
  local function apply_change(series, change)
    local midpoint = scale_vector(change, 0.5)
    for _, entry in ipairs(entries) do
      if entry[PERIOD] <= period then
        add_entry(midpoint, entry, series)
      else
        local later = add_entry(scale_vector(change, 0), entry, series)
        add_product(edit_cell(entry[PERIOD]), series, change, later)
      end
    end
    add_product(own_cell, series, change, midpoint)
    local offset = series[Series.CLUSTER_OFFSET]
    for i = 1, series[Series.SIZE] do own_entry[offset + i] = own_entry[offset + i] + change[2 + i] end
  end

  -- All pooled cells share each origin, which is the first `candidate` that is not nil.
  local function get_origin(kind, series, candidate)
    local field = kind .. series[Series.NUMBER]
    if candidate and not cells.get_value(field) then cells.set_value(field, candidate) end
    return cells.get_value(field) or 0
  end

  -- Counts a new unit in each of `all_series` that this part has.
  function cluster.add_unit(all_series, covariates)
    local is_first = #entries == 1 and own_entry[UNIT_COUNT] == 0 and 1 or 0
    for number, series in ipairs(all_series) do
      if part == 0 or series[Series.HAS_PARTS] then
        local change, covariate = {is_first, 1}, covariates[number]
        for i = 1, series[Series.SIZE] do change[2 + i] = 0 end
        if covariate then
          change[3], change[4] = 1, covariate - get_origin('covariate_origin:', series, covariate)
        end
        apply_change(series, change)
      end
    end
    own_entry[IS_FIRST] = own_entry[IS_FIRST] + is_first
    own_entry[UNIT_COUNT] = own_entry[UNIT_COUNT] + 1
  end

  -- Replaces the unit's vector `old` by `new`, which has the same covariate.
  function cluster.replace_vector(series, old, new)
    local difference = {}
    for i = 1, series[Series.SIZE] do difference[i] = new[i] - old[i] end
    if series[Series.HAS_ORIGIN] then
      local origin = get_origin('value_origin:', series, cell_sums.find_event_mean(new, 0, series))
      cell_sums.subtract_origins(difference, difference, series, origin, 0)
    end
    apply_change(series, {0, 0, unpack(difference)})
  end

  return cluster
end

return cluster_sums
