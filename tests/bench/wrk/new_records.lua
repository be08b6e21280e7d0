-- Posts a record that the hub has never seen. Arguments: a file of senders, who take turns, and the first number.
-- A sender is a line with a token, a space, and a template with two %d.
require("tally")
local senders, number = {}

function init(args)
  for line in io.lines(args[1]) do
    local token, template = line:match("(%S+) (.*)")
    local headers = {["Authorization"] = "Bearer " .. token, ["Content-Type"] = "application/json"}
    table.insert(senders, {headers = headers, template = template})
  end
  number = tonumber(args[2]) - 1
end

function request()
  number = number + 1
  local sender = senders[number % #senders + 1]
  return wrk.format("POST", nil, sender.headers, string.format(sender.template, number, number))
end

function response(status, _, body) count(status == 200 and body == '{"duplicate":false}') end
