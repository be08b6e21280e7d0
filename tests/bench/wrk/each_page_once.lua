-- Gets each path of a file once, then exits. Arguments: the file, and if they have one the size of right replies.
require("tally")
local ffi = require("ffi")
ffi.cdef("typedef struct { long seconds; int micros; } moment; int gettimeofday(moment *, void *);")

local function now()
  local moment = ffi.new("moment")
  ffi.C.gettimeofday(moment, nil)
  return tonumber(moment.seconds) + moment.micros / 1e6
end

-- wrk calls request() once to check the script, and sends nothing: hence the start below zero.
local requests, sent, size, started = {}, -1

function init(args)
  for path in io.lines(args[1]) do table.insert(requests, wrk.format("GET", path)) end
  size = tonumber(args[2])
end

function request()
  sent = sent + 1
  if sent == 1 then started = now() end
  -- A connection with nothing left to ask for begins a request and never finishes it.
  return requests[math.max(sent, 1)] or "GET /"
end

function response(status, _, body)
  count(status == 200 and #body == (size or #body))
  if right + wrong == #requests then
    print_tally(right, wrong, now() - started)
    io.stdout:flush()
    ffi.cdef("void _exit(int);")
    ffi.C._exit(0)
  end
end
