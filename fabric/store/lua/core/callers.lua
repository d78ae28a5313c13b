-- callers: handlers' questions to whoever sent the root of their tree.
--
-- A question is a wait for a signal that carries it. The root lists its open ones in `asked`, and only the
-- first is shown: as a `question` event, whose place in the root's log is `shown_at`.

local MOST_OPEN = 100

local function show_first(root)
  local wait = load_task(root.asked[1])
  events.append(root, {kind = 'question', text = wait.asking.text, body = wait.asking.body})
  wait.asking, root.shown_at = true, root.events
  save(wait)
end

-- The event of the question that is shown, if one is.
function callers.question(root)
  return root.shown_at and decode(call('LINDEX', prefix .. 'events:' .. root.id, root.shown_at - 1))
end

function callers.ask(wait, envelope)
  if wait.ended then return end
  local root = trees.root(wait)
  if root.ended then return tasks.fail(wait, 'cancelled', 'the task that its caller sent has ended') end
  root.asked = root.asked or {}
  if #root.asked >= MOST_OPEN then
    return tasks.fail(wait, 'budget', string.format('the tree has %d open questions to its caller', MOST_OPEN))
  end
  table.insert(root.asked, wait.id)
  wait.asking = {text = envelope.text, body = envelope.body}
  save(root)
  if root.shown_at then return end
  show_first(root)
  dialogues.update(root)
end

local function close(wait)
  local root, others = trees.root(wait), {}
  wait.asking = nil
  if not root.asked then return end
  local was_shown = root.asked[1] == wait.id
  for _, id in ipairs(root.asked) do
    if id ~= wait.id then others[#others + 1] = id end
  end
  root.asked = others[1] and others or nil
  save(root)
  if not was_shown then return end
  root.shown_at = nil
  events.append(root, {kind = 'resumed', text = wait.size and 'the question was answered' or 'the question is no longer open'})
  if root.asked then show_first(root) end
  dialogues.update(root)
end

-- For a task that has just ended and has `asking`, `asked` or `dialogue`.
function callers.after_end(task)
  if task.asking then return close(task) end
  local unanswered = task.asked or {}
  task.asked, task.shown_at = nil, nil
  -- The asker may be a message that was told, which outlives the root.
  for _, id in ipairs(unanswered) do tasks.fail(load_task(id), 'cancelled', 'the task that its caller sent has ended') end
  dialogues.update(task)
end
