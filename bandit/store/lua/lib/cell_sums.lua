-- Sums over units that were randomised alone. layout.py describes a cell and a unit's vector.
local cell_sums = {}
local shifted_old, shifted_new = {}, {}

-- Fills `result` with `vector`, less the origins of the covariate and of each event.
function cell_sums.subtract_origins(result, vector, series, value_origin, covariate_origin)
  local first_step = series[Series.FIRST_STEP]
  for i = 1, series[Series.SIZE], 2 do
    local origin = i > first_step and value_origin or covariate_origin
    result[i], result[i + 1] = vector[i], vector[i + 1] - vector[i] * origin
  end
  return result
end

-- Returns the mean of the first step of `vector` that has events, or nil. `offset` is the vector's.
function cell_sums.find_event_mean(vector, offset, series)
  for i = offset + series[Series.FIRST_STEP] + 1, offset + series[Series.SIZE], 2 do
    if vector[i] > 0 then return vector[i + 1] / vector[i] end
  end
end

-- Replaces one unit's vector `old` by `new` in `cell`.
function cell_sums.replace_vector(cell, series, old, new)
  local size, totals = series[Series.SIZE], series[Series.CELL_OFFSET] + 2
  local has_origin = series[Series.HAS_ORIGIN]
  if has_origin and not cell_sums.find_event_mean(cell, totals, series) then
    cell[totals - 1] = cell_sums.find_event_mean(new, 0, series) or 0
  end
  if has_origin or series[Series.FIRST_STEP] > 0 then
    old = cell_sums.subtract_origins(shifted_old, old, series, cell[totals - 1], cell[totals])
    new = cell_sums.subtract_origins(shifted_new, new, series, cell[totals - 1], cell[totals])
  end
  local row = totals + size -- the product of entries i and j is at row + j
  for i = 1, size do
    local before, after = old[i], new[i]
    if before ~= 0 or after ~= 0 then
      cell[totals + i] = cell[totals + i] + (after - before)
      for j = i, size do cell[row + j] = cell[row + j] + (after * new[j] - before * old[j]) end
    end
    row = row + size - i
  end
end

-- A new unit's vector is 0 after its flag and covariate, so this updates five of the sums.
function cell_sums.add_covariate(cell, series, covariate)
  local size, totals = series[Series.SIZE], series[Series.CELL_OFFSET] + 2
  local row, count = totals + size, cell[totals + 1] + 1
  if count == 1 then cell[totals] = covariate end
  local shifted = covariate - cell[totals]
  local total = cell[totals + 2] + shifted
  cell[totals + 1], cell[totals + 2], cell[row + 1], cell[row + 2] = count, total, count, total
  cell[row + size + 1] = cell[row + size + 1] + shifted * shifted
end

return cell_sums
