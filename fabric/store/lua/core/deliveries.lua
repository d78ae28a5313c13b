-- deliveries: what is known of each delivery, over all its tries and channels, and of each person's latest.
--
--   history:person:ID    the ids of their latest stored messages, the newest first
--
-- A delivery's id starts with that of a task, whose record keeps its ledger:
--   open       the try that has begun and has no verdict yet
--   doubt      the latest try that was cut off; `copies` counts those that may have arrived
--   sent       the latest try known to have succeeded
--   delivered, read    when the receipts came

local TASK_DIGITS, KEPT_HISTORY = 32, 100

-- The task that keeps it, and the ledger if there is one.
function deliveries.find(id)
  local keeper = load_task(string.sub(id, 1, TASK_DIGITS))
  return keeper, keeper and keeper.ledgers and keeper.ledgers[string.sub(id, TASK_DIGITS + 1)]
end

-- A replay is someone's decision to send again, so it starts with a clean ledger.
function deliveries.edit(id)
  local keeper, ledger = deliveries.find(id)
  if not keeper then return {} end
  if not ledger or ledger.life ~= keeper.reopened then
    ledger = {life = keeper.reopened}
    keeper.ledgers = keeper.ledgers or {}
    keeper.ledgers[string.sub(id, TASK_DIGITS + 1)] = ledger
  end
  save(keeper)
  return ledger
end

function deliveries.mark_sent(ledger, try, provider_id)
  ledger.sent = {by = try.by, channel = try.channel, at = try.at, provider_id = provider_id}
  ledger.doubt, ledger.copies = nil, nil
end

-- Returns whether there is such a delivery. A receipt may overtake the provider's own answer, and settles a doubt.
function deliveries.receipt(id, channel, status)
  local keeper, ledger = deliveries.find(id)
  if not ledger then return false end
  local try = ledger.doubt and ledger.doubt.channel == channel and ledger.doubt
    or ledger.open and ledger.open.channel == channel and ledger.open
  if try then deliveries.mark_sent(ledger, try) end
  for _, reached in ipairs(status == 'read' and {'delivered', 'read'} or {'delivered'}) do
    ledger[reached] = ledger[reached] or now
    signals.send(keeper, reached .. ':' .. id, '')
  end
  save(keeper)
  return true
end

function deliveries.history_key(address)
  return prefix .. 'history:' .. address
end

function deliveries.list(task)
  local key = deliveries.history_key(task.to)
  if call('LPUSH', key, task.id) > KEPT_HISTORY then call('RPOP', key) end
  task.in_history = true
end

function deliveries.unlist(task)
  call('LREM', deliveries.history_key(task.first or task.to), -1, task.id)
end

-- The messages themselves are tasks, which export and erase find by their address.
personal.history = {
  erase = function(id) call('UNLINK', deliveries.history_key('person:' .. id)) end,
  erase_task = function(task) task.ledgers = nil end,
}
