-- memory: how full Redis is. Scripts may write past `maxmemory`, so that accepted work drains;
-- these shares keep new work from getting there.

memory.TRIM, memory.REFUSE_OUTSIDERS, memory.REFUSE_SUBTASKS = 0.6, 0.75, 0.9

-- INFO is slow, so between two readings the bytes written stand in for it.
local MEASURE_EVERY, RECORD_OVERHEAD = 262144, 400
local measured
resets[#resets + 1] = function() measured = false end

function memory.measure()
  local info = call('INFO', 'memory')
  local function reading(name) return tonumber(string.match(info, '\n' .. name .. ':(%d+)')) or 0 end
  local room = reading('maxmemory')
  if settings.memory and (room == 0 or settings.memory < room) then room = settings.memory end
  if room == 0 then room = math.floor(reading('total_system_memory') / 4) end
  local used = reading('used_memory') - reading('mem_not_counted_for_evict')
  -- An idle app must not write to disk at every sweep.
  if room ~= meta.room or meta.unmeasured > 0 or math.abs(used - meta.used) > room / 100 then meta_changed = true end
  meta.used, meta.room, meta.unmeasured, measured = used, room, 0, true
end

function memory.count(bytes)
  meta.unmeasured, meta_changed = meta.unmeasured + bytes + RECORD_OVERHEAD, true
end

function memory.count_freed(bytes)
  meta.used, meta_changed = math.max(meta.used - bytes - RECORD_OVERHEAD, 0), true
end

function memory.is_over(share, more)
  local is_over = meta.room > 0 and meta.used + meta.unmeasured + more > meta.room * share
  if measured or not is_over and meta.unmeasured <= math.max(MEASURE_EVERY, meta.room / 200) then return is_over end
  memory.measure()
  return memory.is_over(share, more)
end

function memory.refusal()
  return refuse('full', string.format('%.0f of %.0f MiB', (meta.used + meta.unmeasured) / 1048576, meta.room / 1048576))
end
