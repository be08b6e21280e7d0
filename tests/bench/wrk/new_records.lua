-- Posts a record that the hub has never seen. Arguments: a template with two %d, and the first number.
require("tally")
local template, number

function init(args)
  template, number = args[1], tonumber(args[2]) - 1
  wrk.headers["Content-Type"] = "application/json"
end

function request()
  number = number + 1
  return wrk.format("POST", nil, nil, string.format(template, number, number))
end

function response(status, _, body) count(status == 200 and body == '{"duplicate":false}') end
