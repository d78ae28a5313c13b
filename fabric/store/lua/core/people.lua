-- people: the directory. Of a person's details only the tags are read here; their aliases and their consent are not opaque.
--
--   directory    each person's record, in the form of Record
--   removed      the records of those whom the config no longer lists, so that their consent outlasts that
--   listed       the ids that the config lists
--   aliases      the id that each alias is bound to
--   histories    each person's latest changes
--   erased       a hash of each erased id, so that no config or file brings them back
--   tags         how many people have each tag; tags-counted, unless the directory is older than that count
--   freezing     the campaigns whose members are still to be read; earlier:CAMPAIGN, the records changed since each began
--
-- Whoever keeps more about a person adds {export, erase, erase_task} to `personal`. Each of the three is optional.

local KEPT_CHANGES, KEPT_SUPPRESSIONS = 100, 100

local function load_from(name, id)
  local packed = call('HGET', prefix .. name, id)
  return packed and decode(packed)
end

function people.exists(id)
  return call('HEXISTS', prefix .. 'directory', id) == 1
end

function people.load(id)
  return load_from('directory', id)
end

function people.load_even_if_removed(id)
  return load_from('directory', id) or load_from('removed', id)
end

function people.freezing()
  return meta.freezing and call('SMEMBERS', prefix .. 'freezing') or {}
end

function people.store(id, record)
  for _, campaign in ipairs(people.freezing()) do
    call('HSETNX', prefix .. 'earlier:' .. campaign, id, call('HGET', prefix .. 'directory', id) or '')
  end
  local packed = encode(record)
  memory.count(#packed)
  call('HSET', prefix .. (record.removed and 'removed' or 'directory'), id, packed)
end

function people.set_active(id, at)
  local record = people.load(id)
  if not record or (record.active or 0) >= at then return end
  record.active = at
  people.store(id, record)
end

-- `address` is any sender or recipient.
function people.note_activity(address)
  local id = string.match(address or '', '^person:([^/]+)')
  if id then people.set_active(id, now) end
end

function listeners.activity(event)
  if event.person and (event.name == 'opened' or event.name == 'clicked') then people.set_active(event.person, event.at) end
end

-- Call it with -1 before a record changes, and with 1 afterwards.
function people.count_tags(record, change)
  if record.removed or not string.find(record.details or '', '"tags":', 1, true) then return end
  for _, tag in ipairs(cjson.decode(record.details).tags or {}) do
    if call('HINCRBY', prefix .. 'tags', tag, change) <= 0 then call('HDEL', prefix .. 'tags', tag) end
  end
end

local function are_tags_counted()
  return call('EXISTS', prefix .. 'tags-counted') == 1 or call('EXISTS', prefix .. 'directory') == 0
end

function people.start_counting_tags()
  if call('EXISTS', prefix .. 'directory') == 0 then call('SET', prefix .. 'tags-counted', 1) end
end

function people.surely_lack(tag)
  return call('HEXISTS', prefix .. 'tags', tag) == 0 and are_tags_counted()
end

personal.tags = {
  erase = function(id)
    people.count_tags(people.load(id) or {}, -1)
    for _, campaign in ipairs(people.freezing()) do call('HDEL', prefix .. 'earlier:' .. campaign, id) end
  end,
}

function people.owner(alias)
  return call('HGET', prefix .. 'aliases', alias)
end

function people.tombstone(id)
  return string.sub(redis.sha1hex(prefix .. id), 1, 20)
end

function people.history(id)
  return load_from('histories', id) or {}
end

-- Each change is {kind, subject}.
function people.log(id, changes, reason)
  if #changes == 0 then return end
  local history = people.history(id)
  for _, change in ipairs(changes) do history[#history + 1] = {now, change[1], change[2], reason or ''} end
  call('HSET', prefix .. 'histories', id, encode({unpack(history, math.max(#history - KEPT_CHANGES + 1, 1))}))
end

function people.place_of(list, wanted)
  for place, item in ipairs(list or {}) do
    if item == wanted then return place end
  end
end

-- Returns whether that changed anything.
function people.set_consent(id, channel, intent, reason, agrees)
  local record, entry = people.load_even_if_removed(id), (channel or '*') .. '/' .. (intent or '*')
  if not record then return false end
  local entries = record.unsubscribed or {}
  local place = people.place_of(entries, entry)
  if (place == nil) == agrees then return false end
  if agrees then table.remove(entries, place) else entries[#entries + 1] = entry end
  record.unsubscribed = entries
  people.store(id, record)
  people.log(id, {{agrees and 'resubscribed' or 'unsubscribed', entry}}, reason)
  return true
end

function people.unsubscribe(id, channel, intent, reason)
  return people.set_consent(id, channel, intent, reason, false)
end

-- It is the address that is dead: a new one works, and the old one is still dead if it comes back.
-- Returns whether that changed anything.
function people.set_suppressed(id, channel, address, reason, is_dead)
  local record, found = people.load_even_if_removed(id), nil
  if not record then return false end
  local entries = record.suppressed or {}
  for place, entry in ipairs(entries) do
    if entry[1] == channel and string.lower(entry[2]) == string.lower(address) then found = place end
  end
  if (found ~= nil) == is_dead then return false end
  if is_dead then entries[#entries + 1] = {channel, address, reason or ''} else table.remove(entries, found) end
  if #entries > KEPT_SUPPRESSIONS then table.remove(entries, 1) end
  record.suppressed = entries
  people.store(id, record)
  people.log(id, {{is_dead and 'suppressed' or 'unsuppressed', channel .. ':' .. address}}, reason)
  return true
end

function people.suppress(id, channel, address, reason)
  return people.set_suppressed(id, channel, address, reason, true)
end
