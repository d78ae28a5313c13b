-- trees: what belongs to a root and all the work below it.
--
-- `unsettled` counts what keeps a tree stored: open tasks, failures under review, and the parent
-- of a detached root, for as long as it could run again. A tree is trimmed as a whole, so a parent always finds its subtasks.

function trees.root(task)
  return task.root and load_task(task.root) or task
end

function trees.hold(task)
  local root = trees.root(task)
  root.unsettled = (root.unsettled or 0) + 1
  save(root)
end

function trees.release(task)
  local root = trees.root(task)
  if task.causes or task.has_asked then funnel.note_end(task) end
  root.unsettled = root.unsettled - 1
  if root.unsettled == 0 then
    root.unsettled = nil
    listing.settle(root)
    if root.ended ~= now then root.settled = now end
    later('RPUSH', prefix .. 'finished', root.id)
  end
  if task ~= root or root.unsettled then archive.note_end(task, root) end
  save(root)
end

function trees.unpin(task)
  task.pinned = nil
  trees.release(task)
end

function trees.put_under_review(task)
  task.review = true
  call('ZADD', prefix .. 'review', now, task.id)
  trees.hold(task)
end

function trees.end_review(task)
  if not task.review then return false end
  task.review = nil
  save(task)
  call('ZREM', prefix .. 'review', task.id)
  trees.release(task)
  return true
end

local function allowance(root, name)
  return root.budget and root.budget[name] or settings[name]
end

-- Why the tree of `task` cannot go one hop further, if it cannot.
function trees.hop_excess(task)
  local hops = allowance(trees.root(task), 'hops')
  if (task.depth or 0) + (task.hop or 0) >= hops then
    return string.format('the tree has reached its limit of %d hops', hops)
  end
end

function trees.check_growth(parent, count)
  local root, excess = trees.root(parent), trees.hop_excess(parent)
  local most = allowance(root, 'tasks')
  if not excess and (root.tasks or 1) + count > most then
    excess = string.format('the tree has reached its limit of %d tasks', most)
  end
  return excess and refuse('budget', excess)
end

-- Why `amount` could not be reserved, if it could not.
function trees.spend(task, amount)
  local root = trees.root(task)
  local spent, most = root.spent or 0, allowance(root, 'spend')
  -- Sums of decimal amounts are inexact: three times 0.1 must fit in 0.3.
  if most and spent + amount > most * (1 + 1e-12) then
    return string.format('spending %.14g would pass the budget of %.14g, of which %.14g is spent', amount, most, spent)
  end
  local spender = load_task(task.parent)
  root.spent, root.itemised, spender.cost = spent + amount, (root.itemised or 0) + amount, (spender.cost or 0) + amount
  save(spender)
  save(root)
end

local MINUTE = 60000

local function delete(task)
  if task.children then
    call('RPUSH', prefix .. 'trash', encode({task.id, task.root or task.id}))
  end
  memory.count_freed(task.size or 0)
  records.delete_task(task)
end

-- `archived` is the archive's state, whose place moves with the head of `finished`.
local function trim(archived)
  local budget = 2 * CHUNK
  while budget > 0 do
    local entry = call('LINDEX', prefix .. 'trash', 0)
    if entry then
      local parent_id, root_id = unpack(decode(entry))
      local ids = call('LPOP', prefix .. 'children:' .. parent_id, budget) or {}
      if #ids < budget then call('LPOP', prefix .. 'trash') end
      for _, id in ipairs(ids) do
        local child = load_task(id)
        if child and child.root == root_id then
          delete(child)
        elseif child and child.pinned then
          trees.unpin(child)
        end
      end
      budget = budget - #ids - 1
    else
      local id = call('LINDEX', prefix .. 'finished', 0)
      local root = id and load_task(id)
      local is_short = memory.is_over(memory.TRIM, 0)
      local age = is_short and MINUTE or settings.retention
      if not id or root and (root.settled or root.ended) + age > now then return false end
      if settings.archives and archived.place == 0 then return false end
      call('LPOP', prefix .. 'finished')
      meta.trimmed, meta_changed = (meta.trimmed or 0) + 1, true
      local was_archived = archived.place > 0
      if was_archived then archived.place = archived.place - 1 end
      if root and not is_short and (root.keep_until or 0) > now then
        -- A receipt may still come for one of its messages.
        root.settled = now
        if was_archived then archive.mark(root, root) end
        save(root)
        call('RPUSH', prefix .. 'finished', id)
      elseif root then
        delete(root)
      end
      budget = budget - 1
    end
  end
  return true
end

-- Delete a chunk of what is archived and old, or a minute old when room is short. Returns whether more is due.
function trees.trim()
  local archived = archive.located()
  local place = archived.place
  local is_more_due = trim(archived)
  if archived.place ~= place then archive.store(archived) end
  return is_more_due
end
