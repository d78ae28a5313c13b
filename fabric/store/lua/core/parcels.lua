-- parcels: large bodies, which stay out of Lua since it hashes and copies every string that it meets.
--
--   parcel:PROCESS/BATCH.PLACE    a body that its process has stored just before a tick; it expires if that never runs
--
-- A parcel stands in for its body as a table, which only `records` looks into.

local brought
resets[#resets + 1] = function() brought = {} end

-- Put parcels in the place of their keys, among the arguments after `before`. Returns whether all are there.
function parcels.collect(args, before, places)
  for place in string.gmatch(places, '%d+') do
    local key = args[before + place]
    local parcel = {key = key, size = call('STRLEN', key)}
    if parcel.size == 0 then return false end
    args[before + place], brought[#brought + 1] = parcel, parcel
  end
  return true
end

function parcels.store(parcel, key)
  if parcel.is_stored then return call('COPY', parcel.key, key, 'REPLACE') end
  call('RENAME', parcel.key, key)
  call('PERSIST', key)
  parcel.key, parcel.is_stored = key, true
end

function parcels.discard_unused()
  for _, parcel in ipairs(brought) do
    if not parcel.is_stored then call('UNLINK', parcel.key) end
  end
end
