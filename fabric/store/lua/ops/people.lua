-- Reading and changing the directory. No verdict of an `ops` function says anything of a person, since verdicts are stored.

-- person: Replies: their record | false.
function queries.person(id)
  local record = people.load(id)
  if record then record.declared = nil end
  return record
end

-- person_with: Replies: {id, record} of whom the alias is bound to | false.
function queries.person_with(alias)
  local id = people.owner(alias)
  return id and {id, queries.person(id)}
end

-- people_records: Replies: for each id, a record (of a removed person too) | {erased} | false.
function queries.people_records(ids)
  local found = {}
  for place, id in ipairs(ids) do
    found[place] = people.load_even_if_removed(id)
      or call('SISMEMBER', prefix .. 'erased', people.tombstone(id)) == 1 and {erased = true}
  end
  return found
end

-- alias_owners: Replies: for each alias, an id | false.
function queries.alias_owners(aliases)
  return call('HMGET', prefix .. 'aliases', unpack(aliases))
end

-- listed_people: Replies: {the next cursor, a chunk of the ids that the config lists}.
function queries.listed_people(cursor)
  return call('SSCAN', prefix .. 'listed', cursor, 'COUNT', CHUNK)
end

-- people_page: Replies: {the next cursor, {{id, record}...}}.
function queries.people_page(cursor)
  local page, found = call('HSCAN', prefix .. 'directory', cursor, 'COUNT', CHUNK), {}
  for place = 1, #page[2], 2 do found[#found + 1] = {page[2][place], decode(page[2][place + 1])} end
  return {page[1], found}
end

function queries.count_people()
  return call('HLEN', prefix .. 'directory')
end

function queries.person_history(id)
  return people.history(id)
end

local function set_of(list)
  local set = {}
  for _, item in ipairs(list or {}) do set[item] = true end
  return set
end

local function can_write(writes, earlier)
  local claims, written = {}, {}
  for place, write in ipairs(writes) do
    if (earlier[place].revision or 0) ~= write.revision then return false end
    -- Only a call that names an erased person brings them back, even if they were erased a moment ago.
    if write.revision == 0 and not write.restores
      and call('SISMEMBER', prefix .. 'erased', people.tombstone(write.id)) == 1 then return false end
    written[write.id] = true
  end
  for _, write in ipairs(writes) do
    for _, alias in ipairs(write.aliases) do
      local owner = people.owner(alias)
      if claims[alias] or owner and not written[owner] then return false end
      claims[alias] = true
    end
  end
  return true
end

-- Returns the changes so far.
local function unbind_aliases(write, record)
  local changes, wanted = {}, set_of(write.aliases)
  for _, alias in ipairs(record.aliases or {}) do
    if not wanted[alias] then
      call('HDEL', prefix .. 'aliases', alias)
      changes[#changes + 1] = {'unbound', alias}
    end
  end
  return changes
end

local function apply(write, record, changes, reason)
  local id, existed, bound = write.id, record.revision and not record.removed, set_of(record.aliases)
  local function log(kind, subject) changes[#changes + 1] = {kind, subject or ''} end
  if write.removed and existed then log('removed') end
  if not write.removed and not existed then log('added') end
  if write.updated and existed then log('updated', write.updated) end
  for _, alias in ipairs(write.aliases) do
    if not bound[alias] then
      call('HSET', prefix .. 'aliases', alias, id)
      log('bound', alias)
    end
  end
  for _, entry in ipairs(write.unsubscribe or {}) do
    if not people.place_of(record.unsubscribed, entry) then
      record.unsubscribed = record.unsubscribed or {}
      table.insert(record.unsubscribed, entry)
      log('unsubscribed', entry)
    end
  end
  if write.restores then call('SREM', prefix .. 'erased', people.tombstone(id)) end
  if record.revision and record.removed ~= write.removed then
    call('HDEL', prefix .. (record.removed and 'removed' or 'directory'), id)
  end
  if write.declared and not write.removed then
    call('SADD', prefix .. 'listed', id)
  elseif record.declared then
    call('SREM', prefix .. 'listed', id)
  end
  people.count_tags(record, -1)
  if not record.revision then record.added = now end
  if write.active then record.active = write.active > 0 and math.max(write.active, record.active or 0) or nil end
  record.revision, record.details, record.aliases = next_seq(), write.details, write.aliases
  record.declared, record.kept, record.removed = write.declared, write.kept, write.removed
  people.count_tags(record, 1)
  people.store(id, record)
  people.log(id, changes, reason)
end

-- write_people: replace the details and aliases of some people, all or none. Aliases may move among them, each
-- unbound before it is bound. It can add unsubscribes, and takes none away.
-- Replies: true | false (one of them has changed, or an alias is another's; nothing written) | a refusal.
function ops.write_people(writes, reason, needs_room)
  local earlier, changes = {}, {}
  for place, write in ipairs(writes) do earlier[place] = people.load_even_if_removed(write.id) or {} end
  if not can_write(writes, earlier) then return false end
  if needs_room and memory.is_over(memory.REFUSE_OUTSIDERS, 0) then return memory.refusal() end
  people.start_counting_tags()
  for place, write in ipairs(writes) do changes[place] = unbind_aliases(write, earlier[place]) end
  for place, write in ipairs(writes) do apply(write, earlier[place], changes[place], reason) end
  addresses.forget()
  return true
end

-- mark_active: they were active at that time, or with false now. Replies: 0.
function ops.mark_active(ids, at)
  for _, id in ipairs(ids) do people.set_active(id, at or now) end
  return 0
end

-- some_tags: for suggesting one. Replies: a list.
function queries.some_tags()
  return call('HRANDFIELD', prefix .. 'tags', 4 * CHUNK)
end

-- set_consent: unsubscribe, or with `agrees` undo that, however full Redis is. Replies: whether it changed | a refusal.
function ops.set_consent(id, entry, reason, agrees, most)
  local channel, intent = unpack(entry)
  local record = people.load_even_if_removed(id)
  if not record then return refuse('unknown', 'person:' .. id) end
  if not agrees and intent ~= '*' and #(record.unsubscribed or {}) >= most then return refuse('unsubscribes', most) end
  local changed = people.set_consent(id, channel, intent, reason, agrees)
  if changed and not agrees then deliveries.unsubscribed(id, channel) end
  return changed
end

-- set_suppressed: mark an address as dead or alive. Replies: whether it changed.
function ops.set_suppressed(id, channel, address, reason, is_dead)
  return people.set_suppressed(id, channel, address, reason, is_dead)
end

-- Ids one slip away from `id`. Looking these up finds a near name among any number of people.
local function slips_of(id)
  local slips, letters = {string.lower(id), string.upper(id)}, 'abcdefghijklmnopqrstuvwxyz0123456789-_.'
  slips[3] = string.upper(string.sub(id, 1, 1)) .. string.sub(id, 2)
  for cut = 0, math.min(#id, 40) do
    local head, tail, rest = string.sub(id, 1, cut), string.sub(id, cut + 1), string.sub(id, cut + 2)
    slips[#slips + 1] = head .. rest
    slips[#slips + 1] = head .. string.sub(rest, 1, 1) .. string.sub(tail, 1, 1) .. string.sub(rest, 2)
    for letter in string.gmatch(letters, '.') do
      slips[#slips + 1] = head .. letter .. tail
      slips[#slips + 1] = head .. letter .. rest
    end
  end
  return slips
end

local SAMPLE = 200

-- names: the known addresses and, to suggest one for `unknown`, the people with ids like it and some others.
function queries.names(unknown)
  local names = call('HKEYS', prefix .. 'addresses')
  if not unknown then return names end
  local id = string.match(unknown, '^person:(.*)') or unknown
  if #id <= 256 and queries.count_people() > SAMPLE then
    local slips = slips_of(id)
    slips[#slips + 1] = id
    for place, found in ipairs(call('HMGET', prefix .. 'directory', unpack(slips))) do
      if found then names[#names + 1] = 'person:' .. slips[place] end
    end
  end
  for _, other in ipairs(call('HRANDFIELD', prefix .. 'directory', SAMPLE)) do names[#names + 1] = 'person:' .. other end
  return names
end
