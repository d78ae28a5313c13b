-- Exporting and erasing all that is stored about a person. Their tasks are found by reading every task, so that
-- sending keeps no index for it.

local NOBODY, ERASED = 'person:', 'its person was erased'

-- An agent that subscribes to a channel gets each person's messages under their id, so that key's state is about them.
local function states_by_person()
  local keys = {}
  for _, address in ipairs(call('HKEYS', prefix .. 'addresses')) do
    for _, agent in ipairs(string.find(address, '^topic:channel:') and addresses.spec(address).subscribers or {}) do
      keys[agent] = prefix .. 'state:' .. agent
    end
  end
  return keys
end

personal.state = {
  export = function(id)
    local found = {}
    for agent, key in pairs(states_by_person()) do found[agent] = call('HGET', key, id) or nil end
    return next(found) and found
  end,
  erase = function(id)
    for _, key in pairs(states_by_person()) do call('HDEL', key, id) end
  end,
}

-- person_holdings: Replies: {{name, what is kept under it}...}.
function queries.person_holdings(id)
  local found = {}
  for name, holding in pairs(personal) do
    local kept = holding.export and holding.export(id)
    if kept then found[#found + 1] = {name, kept} end
  end
  return found
end

local function id_in(address)
  return address and string.match(address, '^person:([^/]+)')
end

-- What the router asked for, and a subscriber's copy, are reached from their parent, which must be stopped first.
local function is_mail_of(task, wanted)
  if wanted[id_in(task.to) or false] then return not task.own end
  local parent = task.parent and load_task(task.parent)
  return wanted[id_in(task.sender) or false]
    and not (parent and (parent.to == task.sender or parent.sender == task.sender))
end

local function each_mail(cursor, wanted, visit)
  local page = redis_call('SCAN', cursor, 'MATCH', prefix .. 'task:*', 'COUNT', CHUNK)
  for _, key in ipairs(page[2]) do
    local task = load_task(string.sub(key, #prefix + #'task:' + 1))
    if task and is_mail_of(task, wanted) then visit(task) end
  end
  return page[1]
end

-- The subtasks that hold the same words: the router's, and the steps of an agent that the person wrote to.
local function parts_of(task, wanted, parts)
  local is_theirs = wanted[id_in(task.sender) or false]
  for _, id in ipairs(task.children and call('LRANGE', prefix .. 'children:' .. task.id, 0, -1) or {}) do
    local child = load_task(id)
    local asker = child and id_in(child.sender)
    if asker and wanted[asker] or is_theirs and child and (asker or child.own) then
      parts[#parts + 1] = child
      parts_of(child, wanted, parts)
    end
  end
  return parts
end

local function exported(task)
  return {
    id = task.id, to = task.to, sender = task.sender, state = task.state, created = task.created,
    body = task.size and records.body(task.id) or nil, causes = task.causes,
  }
end

-- person_mail: of a chunk of all tasks, those to and from a person. Replies: {the next cursor, tasks}.
function queries.person_mail(cursor, id)
  local found, wanted = {}, {[id] = true}
  local next_cursor = each_mail(cursor, wanted, function(task)
    found[#found + 1] = exported(task)
    for _, part in ipairs(parts_of(task, wanted, {})) do
      if not part.own then found[#found + 1] = exported(part) end
    end
  end)
  return {next_cursor, found}
end

-- erase_people: delete their records and all that `personal` keeps. From now on nothing is accepted for them. Replies: 0.
function ops.erase_people(ids)
  for _, id in ipairs(ids) do
    local record = people.load_even_if_removed(id)
    for _, holding in pairs(personal) do
      if holding.erase then holding.erase(id) end
    end
    for _, alias in ipairs(record and record.aliases or {}) do call('HDEL', prefix .. 'aliases', alias) end
    for _, name in ipairs({'directory', 'removed', 'histories'}) do call('HDEL', prefix .. name, id) end
    call('SREM', prefix .. 'listed', id)
    call('SADD', prefix .. 'erased', people.tombstone(id))
  end
  -- Whoever runs a private Redis sees this, and has its log rewritten.
  call('INCR', prefix .. 'erasures-in-log')
  addresses.forget()
  return 0
end

local function hiding(wanted)
  return function(address) return wanted[id_in(address) or false] and NOBODY or address end
end

-- The record stays, as a cancelled task with no content, since its tree and its waiters count on it.
local function blank(task, wanted)
  local hidden = hiding(wanted)
  local cause = tasks.cause(task, 'cancelled', ERASED)
  cause.address = hidden(task.to)
  for _, holding in pairs(personal) do
    if holding.erase_task then holding.erase_task(task) end
  end
  tasks.finish(task, {cause})
  -- A host may still hold it, and its mailbox is named after the person.
  mailbox.leave(task)
  trees.end_review(task)
  listing.forget(task)
  task.state, task.causes, task.to, task.sender = 'cancelled', {cause}, hidden(task.to), hidden(task.sender)
  task.key, task.error, task.conversation, task.scope, task.chain, task.past_route = nil, nil, nil, nil, nil, nil
  if task.size then records.set_body(task, 'null') end
  if task.hop then call('UNLINK', prefix .. 'handoffs:' .. task.id) end
  -- The tree's index points into this log, so it keeps its length.
  local event = encode(events.stamp(task, {kind = 'progress', text = ERASED}, now))
  for place = 0, (task.events or 0) - 1 do call('LSET', prefix .. 'events:' .. task.id, place, event) end
  save(task)
end

-- erase_mail: in a chunk of all tasks, cancel and blank those to and from these people. An agent's open task that was
-- handed to one of them goes on down its chain. After the tasks comes the archive's log.
-- Replies: {the next cursor, how many tasks it blanked}.
function ops.erase_mail(cursor, ids)
  local wanted, count = {}, 0
  for _, id in ipairs(ids) do wanted[id] = true end
  local position = tonumber(string.match(cursor, '^log:(%d+)'))
  if position then
    position = archive.blank(position, hiding(wanted))
    return {position and string.format('log:%d', position) or '0', 0}
  end
  local next_cursor = each_mail(cursor, wanted, function(task)
    local parts = parts_of(task, wanted, {})
    if task.ended or not task.hop or wanted[id_in(task.sender) or false] then blank(task, wanted) end
    for _, part in ipairs(parts) do blank(part, wanted) end
    count = count + 1
  end)
  return {next_cursor == '0' and 'log:0' or next_cursor, count}
end

local ENTRIES_AT_ONCE = 50

local function refused_key()
  return string.match(prefix, '^(.*}:)') .. 'refused'
end

-- Whether a stream's entry, which need not be JSON, has the address of someone for whom `is_wanted` holds.
function people.is_named_in(fields, is_wanted)
  for _, text in ipairs(fields) do
    for written in string.gmatch(text, '["\']person:([^"\'/]+)') do
      local is_json, id = pcall(cjson.decode, '"' .. written .. '"')
      if is_wanted(is_json and id or written) then return true end
    end
  end
  return false
end

local function each_refused(cursor, ids, visit)
  local wanted, page = {}, call('XRANGE', refused_key(), '(' .. cursor, '+', 'COUNT', ENTRIES_AT_ONCE)
  for _, id in ipairs(ids) do wanted[id] = true end
  for _, entry in ipairs(page) do
    if people.is_named_in(entry[2], function(id) return wanted[id] end) then visit(entry[1], entry[2]) end
  end
  return page[ENTRIES_AT_ONCE] and page[ENTRIES_AT_ONCE][1] or '0'
end

-- person_refused: of a chunk of the stream's refused entries, those that name a person. They need not be UTF-8.
-- Replies: {the next cursor, {{entry, error, task}...}}, percent-encoded.
function queries.person_refused(cursor, id)
  local found = {}
  local next_cursor = each_refused(cursor, {id}, function(_, fields)
    local entry = {}
    for place = 1, #fields, 2 do
      if fields[place] == 'entry' or fields[place] == 'error' or fields[place] == 'task' then
        entry[fields[place]] = string.gsub(fields[place + 1], '[%%\128-\255]', function(byte)
          return string.format('%%%02x', string.byte(byte))
        end)
      end
    end
    found[#found + 1] = entry
  end)
  return {next_cursor, found}
end

-- erase_refused: delete those of these people. Replies: {the next cursor, 0}.
function ops.erase_refused(cursor, ids)
  return {each_refused(cursor, ids, function(id) call('XDEL', refused_key(), id) end), 0}
end
