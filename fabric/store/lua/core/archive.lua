-- archive: what waits in Redis to be written to the history's files.
--
--   archive        how far the archiver has come; see ops/archive.lua
--   archive-log    ends, delivery events and records, each in the form of Logged
--
-- A root whose end settles its tree costs nothing here: the archiver reads its record as it follows `finished`.
-- Every other end is logged at once, since its tree may stay open or under review for days. `archived` is the
-- `seq` of a task's latest logged end, and a root's `archived_tasks` counts the tasks that have one.

local LOG_ENTRY_BYTES, MINUTE, SHORT_OF_ROOM = 250, 60000, 0.5

function archive.log_key()
  return prefix .. 'archive-log'
end

function archive.load()
  local packed = call('GET', prefix .. 'archive')
  return packed and decode(packed) or {batch = 0, place = 0, entries = 0, rows = 0}
end

function archive.store(state)
  call('SET', prefix .. 'archive', encode(state))
end

function archive.log(entry)
  if not settings.archives then return end
  later('RPUSH', prefix .. 'archive-log', encode(entry))
  meta.unmeasured, meta_changed = meta.unmeasured + LOG_ENTRY_BYTES, true
end

-- What every row of a task shares. Its key, its words and its errors' texts stay out.
function archive.entry(task)
  return {
    id = task.id, to = task.to, first = task.first, sender = task.sender, created = task.created, parent = task.parent,
    root = task.root, trace = not task.linked and task.trace and string.sub(task.trace, 1, 35) or nil,
    conversation = task.conversation, via = task.via, template = task.template, variant = task.variant,
    action = task.action, intent = task.intent, campaign = task.campaign, arm = task.arm, goal = task.goal,
  }
end

function archive.mark(task, root)
  if not task.archived then root.archived_tasks = (root.archived_tasks or 0) + 1 end
  task.archived = task.seq
  save(task)
  save(root)
end

function archive.note_end(task, root)
  if not settings.archives or task.own or not task.ended or task.archived == task.seq then return end
  local entry, cause = archive.entry(task), task.causes and task.causes[1]
  entry.state, entry.ended, entry.started, entry.run, entry.attempt = task.state, task.ended, task.started, task.run, task.attempt
  entry.tried_on, entry.setback, entry.cost = task.tried_on, task.setback, task.cost
  -- An agent's task outlives the erasure of someone to whom it was handed.
  local person = task.hop and string.match(task.to, '^person:(.+)')
  if person and not people.load_even_if_removed(person) then entry.to = 'person:' end
  if cause then entry.causes = {{reason = cause.reason, kind = cause.kind}} end
  if task.spent then entry.spent, entry.itemised, task.itemised = task.spent, task.itemised, task.spent end
  if task.cost then task.cost = nil end
  archive.log(entry)
  archive.mark(task, root)
end

-- For a task that is no longer stored. The archiver finds it in the files, or by `to` the person's latest message.
function archive.note_late(entry)
  entry.late, entry.at = true, now
  archive.log(entry)
end

-- How many of `finished` lie up to `id`, which was last seen as number `count`. An earlier version trims unawares.
function archive.place_of(id, count)
  if count == 0 or call('LINDEX', prefix .. 'finished', count - 1) == id then return count end
  return (call('LPOS', prefix .. 'finished', id, 'MAXLEN', count) or -1) + 1
end

-- The state, with `place` as the number of trees at the head of `finished` that are archived.
function archive.located()
  local state = archive.load()
  state.place = archive.place_of(state.last, state.place)
  return state
end

-- How many trees and entries wait, and since when.
function archive.backlog(state)
  local trees_left, entries = call('LLEN', prefix .. 'finished') - state.place, call('LLEN', archive.log_key())
  local oldest = now
  if trees_left > 0 then
    local root = load_task(call('LINDEX', prefix .. 'finished', state.place))
    oldest = root and (root.settled or root.ended) or now
  end
  if entries > 0 then
    local entry = decode(call('LINDEX', archive.log_key(), 0))
    oldest = math.min(oldest, entry.at or entry.ended)
  end
  return trees_left, entries, oldest
end

local function raise_alert(state, waiting)
  local given = cjson.decode(call('GET', prefix .. 'whole_settings')).alerts
  local text = string.format(
    'history is not being archived (%s). Redis keeps the %d items that wait, and refuses new work once it is full.',
    state.error or 'the archiver is not running, or cannot keep up', waiting)
  local task = tasks.create({kind = 'step', id = string.sub(redis.sha1hex(caller .. next_seq()), 1, 32), to = 'system:history'})
  alerts.raise(task, {
    kind = 'history_stalled', subject = 'history', text = text, to = given.to, every = math.floor(given.every * 1000),
    title = string.match(prefix, '{(.*)}') .. ': history_stalled',
  })
  tasks.finish(task)
end

-- Every process sweeps, so this is noticed with no archiver. `since` is when a sweep first saw work wait after the
-- last batch, so the time in which the app was not running does not count. Nor does a test's advance.
function archive.watch()
  if not settings.archives then return end
  local state = archive.located()
  if state.stalled then return end
  local trees_left, entries, oldest = archive.backlog(state)
  if trees_left + entries == 0 then return end
  local is_in_the_way = now - oldest > MINUTE and memory.is_over(SHORT_OF_ROOM, 0)
  local clock, resumed = now - meta.skew, meta.grace - settings.lease - meta.skew
  if not state.since or resumed > state.since then
    state.since = clock
  elseif clock - state.since > settings.archives or is_in_the_way then
    state.stalled = true
    raise_alert(state, trees_left + entries)
  else
    return
  end
  archive.store(state)
end

-- Blank these people in a chunk of the log, from its `position`-th entry ever. Returns the next, or nil at the end.
function archive.blank(position, hidden)
  local passed = archive.load().entries
  local first = math.max(position - passed, 0)
  local page = call('LRANGE', archive.log_key(), first, first + 2 * CHUNK - 1)
  for place, packed in ipairs(page) do
    local entry = string.find(packed, 'person:', 1, true) and decode(packed)
    if entry and (hidden(entry.to) ~= entry.to or hidden(entry.sender) ~= entry.sender or hidden(entry.first) ~= entry.first) then
      entry.to, entry.sender, entry.first, entry.conversation = hidden(entry.to), hidden(entry.sender), hidden(entry.first), nil
      call('LSET', archive.log_key(), first + place - 1, encode(entry))
    end
  end
  return #page == 2 * CHUNK and passed + first + #page or nil
end

-- The files hold what an earlier config archived, so this is logged even while history is off.
personal.archive = {
  erase = function(id)
    if not settings.archives and archive.load().batch == 0 then return end
    later('RPUSH', archive.log_key(), encode({erased = people.tombstone(id), at = now}))
  end,
}
