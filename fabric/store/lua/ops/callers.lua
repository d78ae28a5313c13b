-- caller_question: the question that a root task shows. Replies: {its place in the log, its event} | false | a refusal.
function queries.caller_question(id)
  local task = load_task(id)
  if not task then return refuse('gone', id) end
  return task.shown_at and {task.shown_at, callers.question(task)}
end

-- answer_caller: answer the question that is shown, provided that it is still the one at `place` in the log.
-- `said` is the A2A message that carried the answer, and its digest. Replies: the length of the log before | false.
function ops.answer_caller(id, place, body, said)
  local root = load_task(id)
  if not root or root.shown_at ~= place then return false end
  local logged = root.events
  if said and root.dialogue then
    dialogues.say(root, said[1])
    root.dialogue.answered = said[2]
  end
  signals.end_wait(load_task(root.asked[1]), body)
  return logged
end

-- has_dialogue: whether the root of a task's tree was sent through A2A.
function queries.has_dialogue(id)
  local task = load_task(id)
  return task and trees.root(task).dialogue ~= nil
end

-- set_farewell: name the errand to run should the task leave `address` with no result, or with false none.
-- It is not fenced, since a handler that was stopped may only now learn what it had begun. Replies: 0.
function ops.set_farewell(id, address, body)
  local task = load_task(id)
  if not task then return 0 end
  if task.ended or task.to ~= address then
    if body then errands.send(task, body) end
  else
    task.farewell = body or nil
    save(task)
  end
  return 0
end
