-- The archiver's operations. It fixes a numbered batch, writes its files and then ends it. Whoever takes over in
-- between finds the same batch, and its files replace those of the first try.
--
-- The state: `series` and `batch` name the next files; `place` trees at the head of `finished` are archived, of which
-- `last` is the last; `entries` and `rows` are totals; `open` is the batch that is fixed; `holder` may write
-- until `expires`; `asked` and `served` number the flushes; `announced`, how far listeners have heard of late events.
--
--   recorded:ID    a record that was taken, for as long as tasks are kept; after that, the files tell

local DAY = 86400000
local RECORDED_AS = {opened = 'opened', clicked = 'clicked', replied = 'replied', resolved = 'resolved'}

-- archive_progress: Replies: a table in the form of Progress.
function queries.archive_progress()
  local state = archive.located()
  local trees_left, entries, oldest = archive.backlog(state)
  return {
    now = now, oldest = oldest, waiting = trees_left + entries, is_urgent = state.open ~= nil or memory.is_over(memory.TRIM, 0),
    series = state.series, batch = state.batch, rows = state.rows, asked = state.asked, served = state.served,
    error = state.error, failures = state.failures,
  }
end

-- archive_status: Replies: a table in the form of ArchiveStatus | false (history is off).
function queries.archive_status()
  if not settings.archives then return false end
  local state = archive.located()
  local trees_left, entries, oldest = archive.backlog(state)
  return {
    waiting = trees_left + entries, lag = (now - oldest) / 1000, stalled = state.stalled, rows = state.rows, error = state.error,
  }
end

-- archive_ask: ask for a flush. Replies: as archive_progress.
function ops.archive_ask()
  local state = archive.load()
  state.asked = (state.asked or 0) + 1
  archive.store(state)
  return queries.archive_progress()
end

-- archive_lease: take or renew the right to write, or with no `period` give it up. Replies: whether the caller had it or has it.
function ops.archive_lease(token, period, renews)
  local state = archive.load()
  if state.holder ~= token and (renews or not period or (state.expires or 0) > now) then return false end
  state.holder, state.expires = period and token or nil, period and now + period or nil
  state.series = state.series or string.sub(token, 1, 8)
  archive.store(state)
  return true
end

local function held(token)
  local state = archive.located()
  return state.holder == token and state
end

-- archive_begin: fix a batch of up to `most` trees and entries, unless one is open. Its number is at least `least`,
-- in case Redis was restored from a backup. Replies: a table in the form of Batch | false (the lease is lost).
function ops.archive_begin(token, most, least)
  local state = held(token)
  if not state then return false end
  local trees_left, entries = archive.backlog(state)
  if not state.open then
    local count = math.min(trees_left, most)
    local last = count > 0 and call('LINDEX', prefix .. 'finished', state.place + count - 1) or nil
    state.open, state.batch = {trees = count, entries = math.min(entries, most), last = last}, math.max(state.batch, least)
    archive.store(state)
  end
  local open = state.open
  local is_whole = trees_left <= open.trees and entries <= open.entries
  return {series = state.series, number = state.batch, trees = open.trees, entries = open.entries, is_whole = is_whole}
end

-- archive_trees: the ids of some of the open batch's trees, with spaces between. Replies: those | false.
function queries.archive_trees(token, first, count)
  local state = held(token)
  if not (state and state.open) then return false end
  local open = state.open
  local start = archive.place_of(open.last, state.place + open.trees) - open.trees
  local last = start + math.min(first + count, open.trees) - 1
  return last < 0 and '' or table.concat(call('LRANGE', prefix .. 'finished', math.max(start + first, 0), last), ' ')
end

-- archive_end: the open batch is in the files. Replies: whether the caller still had the lease.
function ops.archive_end(token, rows)
  local state = held(token)
  if not (state and state.open) then return false end
  local open = state.open
  if open.last then state.place, state.last = archive.place_of(open.last, state.place + open.trees), open.last end
  call('LTRIM', archive.log_key(), open.entries, -1)
  state.entries, state.rows = state.entries + open.entries, state.rows + rows
  state.batch, state.open, state.since, state.error = state.batch + 1, nil, nil, nil
  -- One that works but stays behind is not reported anew at each batch.
  if now - select(3, archive.backlog(state)) < 60000 or not memory.is_over(memory.TRIM, 0) then state.stalled = nil end
  archive.store(state)
  notices.sweep_at(now)
  return true
end

-- archive_serve: the flushes up to `asked` are done. Replies: whether the caller still had the lease.
function ops.archive_serve(token, asked)
  local state = held(token)
  if not state then return false end
  state.served, state.error = asked, nil
  archive.store(state)
  return true
end

-- archive_fault: say why the last try failed. Replies: 0.
function ops.archive_fault(text)
  local state = archive.load()
  state.error, state.failures = text, (state.failures or 0) + 1
  archive.store(state)
  return 0
end

-- archive_announce: tell listeners a batch's late events, from its `first`. Replies: 0.
function ops.archive_announce(batch, first, late_events)
  local state = archive.load()
  local heard = state.announced or {-1, 0}
  if heard[1] > batch or heard[1] == batch and heard[2] > first then return 0 end
  state.announced = {batch, first + #late_events}
  archive.store(state)
  for _, event in ipairs(late_events) do funnel.announce(event) end
  return 0
end

-- archive_adopt: log what an earlier version, or an app with history off, has left unlogged. Each of `places` is
-- {a task, the first of its children to look at}. Replies: the places that are left.
function ops.archive_adopt(places)
  local budget = CHUNK
  local function adopt(task, root)
    funnel.catch_up(task)
    funnel.note_end(task)
    if task ~= root or root.unsettled then archive.note_end(task, root) end
    budget = budget - 1
  end
  while places[1] and budget > 0 do
    local id, first = unpack(table.remove(places))
    local task = load_task(id)
    local root = task and trees.root(task)
    if task and first == 0 then adopt(task, root) end
    local ids = task and task.children and call('LRANGE', prefix .. 'children:' .. id, first, first + CHUNK - 1) or {}
    if #ids == CHUNK then places[#places + 1] = {id, first + CHUNK} end
    for _, child_id in ipairs(ids) do
      local child = load_task(child_id)
      if child and child.root == root.id then
        if child.children then places[#places + 1] = {child_id, 0} else adopt(child, root) end
      end
    end
  end
  return places
end

-- record: note what came of a task, once for each `record_id`. Replies: 0 | a refusal.
function ops.record(id, name, value, record_id)
  if memory.is_over(memory.REFUSE_SUBTASKS, 0) then return memory.refusal() end
  if not call('SET', prefix .. 'recorded:' .. record_id, '', 'NX', 'PX', math.max(settings.retention, DAY)) then return 0 end
  memory.count(0)
  local task = load_task(id)
  if not task then
    archive.note_late({id = id, event = name, value = value or nil, record = record_id})
    return 0
  end
  funnel.catch_up(task)
  local entry, message, channel, mark = archive.entry(task), funnel.best_send(task)
  if funnel.is_message(task) then
    entry.message, entry.channel, entry.sent_at = message or id, channel, mark and mark[2]
    funnel.tell(task, entry.message, channel, RECORDED_AS[name] or 'converted')
  end
  entry.event, entry.at, entry.value, entry.record = name, now, value or nil, record_id
  archive.log(entry)
  return 0
end

-- note_turn: a person has written. Replies: 0.
function ops.note_turn(person_id, channel, thread, answers)
  funnel.note_turn(person_id, channel, thread, answers)
  return 0
end
