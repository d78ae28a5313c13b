-- The stream to which producers add tasks. Its keys carry no format version, since users write them.
-- An entry leaves in the step that stores its task. Only the first may leave, which keeps the order among
-- several readers, and behind an entry that must wait.

local MOST_REFUSED = 10000

local function key_of(name)
  return string.match(prefix, '^(.*}:)') .. name
end

local function first_entry(id)
  local entry = call('XRANGE', key_of('submit'), '-', '+', 'COUNT', 1)[1]
  return entry and entry[1] == id and entry[2]
end

-- take_in: Replies: false if it is not the first entry | what `post` replies. After a refusal the entry stays.
function ops.take_in(id, envelope, body)
  if not first_entry(id) then return false end
  local verdict = ops.post(envelope, false, body)
  if type(verdict) == 'table' and verdict.refused == 'full' then
    -- If it is the stream that fills Redis, waiting would never end.
    verdict = ops.post(envelope, false, body, call('MEMORY', 'USAGE', key_of('submit')))
  end
  if type(verdict) ~= 'table' then call('XDEL', key_of('submit'), id) end
  return verdict
end

local function is_erased(person_id)
  return call('SISMEMBER', prefix .. 'erased', people.tombstone(person_id)) == 1
end

-- turn_away: move the first entry to the stream of refused ones, with the reason. Replies: whether it was the first.
function ops.turn_away(id, reason)
  local fields = first_entry(id)
  if not fields then return false end
  if people.is_named_in(fields, is_erased) then fields, reason = {}, 'it names a person who was erased' end
  call('XADD', key_of('refused'), 'MAXLEN', MOST_REFUSED, '*', 'entry', id, 'error', reason, unpack(fields, 1, math.min(#fields, CHUNK)))
  call('XDEL', key_of('submit'), id)
  return true
end
