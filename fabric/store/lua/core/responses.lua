-- responses: how often messages are opened on each channel, by each person, by their group and by everyone.
--
--   responses:XXXX    by id, the figures of those whose id hashes to XXXX. Small hashes take half the memory.
--   group-responses   by tag, a group's figures; under '', everyone's
--
-- Figures are {at, cells}, with a cell for each channel as it stood `at`. Every count fades by `settings.half_life`.
--   sent, opened      of the messages whose opening could be reported
--   pending           the part of `sent` that is too young to count as ignored. It shrinks by the channel's `delay`.
-- Everyone's cells also have:
--   delay             how long an open takes
--   waited, recent    the sum of the opens' delays; the sends that are young by their mean
--
-- Of a task: `watched`, by channel, the Watch under which the router sent it there.

local EVERYONE, MOST_GROUPS = '', 100
local USUAL_DELAY, OPENS_FOR_DELAY, RECENT_DELAYS = 3600000, 5, 10
local FORGOTTEN, KEPT_HALF_LIVES, FRESH_FOR = 0.01, 8, 1000

local groups, has_listed
resets[#resets + 1] = function() groups, has_listed = nil, false end

local function fade(span)
  return 0.5 ^ (math.max(span, 0) / settings.half_life)
end
responses.fade = fade

local function mean_delay(cell)
  return cell.opened > 0 and math.max(cell.waited / cell.opened, 1) or USUAL_DELAY
end

-- Figures as they stand now. What has faded away is left out.
local function aged(figures, everyone)
  local span, cells = math.max(now - figures.at, 0), figures.cells
  local kept = fade(span)
  for channel, cell in pairs(cells) do
    if cell.waited then
      cell.recent = cell.recent * kept * math.exp(-span / (RECENT_DELAYS * mean_delay(cell)))
      -- While most sends are young, only the quick opens have come, and their mean is too short.
      if cell.opened >= OPENS_FOR_DELAY and (cell.recent < cell.sent * kept / 2 or mean_delay(cell) > cell.delay) then
        cell.delay = mean_delay(cell)
      end
      cell.waited = cell.waited * kept
    end
    local delay = everyone.cells[channel] and everyone.cells[channel].delay or USUAL_DELAY
    cell.sent, cell.opened, cell.pending = cell.sent * kept, cell.opened * kept, cell.pending * kept * math.exp(-span / delay)
    if cell.sent < FORGOTTEN then cells[channel] = nil end
  end
  figures.at = now
  return figures
end

local function load_group(name, packed)
  groups = groups or {}
  if not groups[name] then
    packed = packed or call('HGET', prefix .. 'group-responses', name)
    local figures = packed and decode(packed) or {at = now, cells = {}, is_new = true}
    groups[name] = aged(figures, name == EVERYONE and figures or load_group(EVERYONE))
  end
  return groups[name]
end

function responses.age(figures)
  return aged(figures, load_group(EVERYONE))
end

-- Past the limit, a new group's people have only everyone's figures, until another group has faded away.
local function store_group(name, figures)
  local key = prefix .. 'group-responses'
  if figures.is_new and name ~= EVERYONE and call('HLEN', key) > MOST_GROUPS then return end
  figures.is_new = nil
  call('HSET', key, name, encode(figures))
end

local function drop_faded_groups()
  local key = prefix .. 'group-responses'
  local stored = call('HLEN', key) > MOST_GROUPS and call('HGETALL', key) or {}
  for place = 1, #stored, 2 do
    if not next(load_group(stored[place], stored[place + 1]).cells) then call('HDEL', key, stored[place]) end
  end
end

local function person_key(id)
  return prefix .. 'responses:' .. string.sub(redis.sha1hex(id), 1, 4)
end

local HEAD, CELL = '<I6s', '<sfff'

local function load_person(id)
  local packed = call('HGET', person_key(id), id)
  if not packed then return nil end
  local at, group, place = struct.unpack(HEAD, packed)
  local cells = {}
  while place <= #packed do
    local cell, channel = {}, nil
    channel, cell.sent, cell.opened, cell.pending, place = struct.unpack(CELL, packed, place)
    cells[channel] = cell
  end
  return aged({at = at, group = group, cells = cells}, load_group(EVERYONE))
end

local function store_person(id, figures)
  local key, parts = person_key(id), {struct.pack(HEAD, figures.at, figures.group)}
  for channel, cell in pairs(figures.cells) do
    parts[#parts + 1] = struct.pack(CELL, channel, cell.sent, cell.opened, cell.pending)
  end
  call('HSET', key, id, table.concat(parts))
  call('PEXPIRE', key, string.format('%.0f', KEPT_HALF_LIVES * settings.half_life))
end

function responses.add_send(figures, channel, pending)
  local cell = figures.cells[channel] or {sent = 0, opened = 0, pending = 0}
  cell.sent, cell.pending, figures.cells[channel] = cell.sent + 1, cell.pending + pending, cell
  return cell
end

-- An open is as old as its message. Returns what it counted for.
function responses.add_open(figures, channel, delay)
  local cell = figures.cells[channel]
  if not cell then return 0 end
  local weight = math.max(math.min(fade(delay), cell.sent - cell.opened), 0)
  cell.opened = cell.opened + weight
  return weight
end

-- `person` is nil if nothing is to be kept about them.
function responses.sent(person, group, channel)
  local everyone = load_group(EVERYONE)
  local cell = responses.add_send(everyone, channel, 1)
  cell.waited, cell.recent, cell.delay = cell.waited or 0, (cell.recent or 0) + 1, cell.delay or USUAL_DELAY
  store_group(EVERYONE, everyone)
  if group then
    local theirs = load_group(group)
    if theirs.is_new and everyone.swept ~= math.floor(now / USUAL_DELAY) then
      everyone.swept = math.floor(now / USUAL_DELAY)
      store_group(EVERYONE, everyone)
      drop_faded_groups()
    end
    responses.add_send(theirs, channel, 1)
    store_group(group, theirs)
  end
  if not person then return end
  local own = load_person(person) or {at = now, cells = {}}
  own.group = group or EVERYONE
  responses.add_send(own, channel, 1)
  store_person(person, own)
end

function responses.opened(person, group, channel, delay)
  local everyone, own = load_group(EVERYONE), person and load_person(person)
  local weight, cell = responses.add_open(everyone, channel, delay), everyone.cells[channel]
  if weight > 0 then
    cell.waited = cell.waited + weight * delay
    store_group(EVERYONE, everyone)
  end
  if group and responses.add_open(load_group(group), channel, delay) > 0 then store_group(group, load_group(group)) end
  if own and responses.add_open(own, channel, delay) > 0 then store_person(person, own) end
end

-- By channel, in the form of Count; nil if there are none.
local function counts_of(figures)
  local counts
  for channel, cell in pairs(figures.cells) do
    counts = counts or {}
    counts[channel] = {cell.opened, math.max(cell.sent - cell.pending, cell.opened), cell.sent}
  end
  return counts
end

-- Add a person's figures to a view, and the groups' unless those that the router has had `since` are fresh.
function responses.show(view, person, since)
  local own = load_person(person)
  view.responses = own and counts_of(own)
  if since > 0 and (has_listed or math.abs(now - since) < FRESH_FOR) then return end
  local stored = call('HGETALL', prefix .. 'group-responses')
  view.groups, has_listed = {}, true
  for place = 1, #stored, 2 do
    local counts = counts_of(load_group(stored[place], stored[place + 1]))
    if counts then table.insert(view.groups, {stored[place], counts}) end
  end
end

-- Of a message that was trimmed, only the person's own figures can say that it was watched.
local function watch_of_trimmed(event)
  local own = not event.task.via and load_person(event.person)
  local is_watched = own and own.cells[event.channel]
  return is_watched and {personal = true, group = own.group ~= EVERYONE and own.group or nil}
end

function listeners.learning(event)
  local name, task, channel = event.name, event.task, event.channel
  if name ~= 'sent' and name ~= 'opened' or not (event.person and channel and settings.half_life) then return end
  if task.goal then goals.hear(event) end
  local watch = event.late and watch_of_trimmed(event) or task.watched and task.watched[channel]
  if not watch then return end
  local person = watch.personal and event.person or nil
  if name == 'opened' then
    responses.opened(person, watch.group, channel, math.max(event.at - (event.sent_at or event.at), 0))
  elseif people.exists(event.person) then
    responses.sent(person, watch.group, channel)
  end
end

personal.responses = {
  export = function(id)
    local own, found = settings.half_life and load_person(id), nil
    for channel, cell in pairs(own and own.cells or {}) do
      found = found or {group = own.group ~= EVERYONE and own.group or nil, channels = {}}
      found.channels[channel] = {sent = cell.sent, opened = cell.opened}
    end
    return found
  end,
  erase = function(id) call('HDEL', person_key(id), id) end,
  erase_task = function(task) task.watched = nil end,
}
