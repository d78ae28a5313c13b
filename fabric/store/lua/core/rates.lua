-- rates: sliding windows, shared by all processes.
--
--   rate:NAME    the latest grants that together fit the rate: {due, amount, total}, in the order of `due`

local function key_of(name)
  return prefix .. 'rate:' .. name
end

-- Grant `amount`, and return when it is due: a new grant waits for those that it pushes out.
function rates.take(name, amount, most, period)
  local key = key_of(name)
  local latest = call('LINDEX', key, -1)
  local due, _, total = now, 0, 0
  if latest then due, _, total = unpack(decode(latest)) end
  due, total = math.max(due, now), total + amount
  while total > most do
    local granted_at, granted = unpack(decode(call('LPOP', key)))
    due, total = math.max(due, granted_at + period), total - granted
  end
  call('RPUSH', key, encode({due, amount, total}))
  call('PEXPIRE', key, due - now + period)
  return due
end

function rates.due_at(name, place)
  return decode(call('LINDEX', key_of(name), place))[1]
end

-- The place of the first grant that is less than a period old, and the length of the log.
function rates.recent(name, period)
  local length = call('LLEN', key_of(name))
  local first, last = 0, length
  while first < last do
    local middle = math.floor((first + last) / 2)
    if rates.due_at(name, middle) + period > now then last = middle else first = middle + 1 end
  end
  return first, length
end

-- For a rate that is taken one at a time: how many may go now and, if none, when one may.
function rates.room(name, most, period)
  local first, length = rates.recent(name, period)
  local room = most - (length - first)
  if room > 0 then return room end
  return 0, rates.due_at(name, length - most) + period
end
