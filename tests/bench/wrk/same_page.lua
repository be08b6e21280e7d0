-- Gets one URL again and again. Argument: the size of the right reply.
require("tally")
local size

function init(args) size = tonumber(args[1]) end

function response(status, _, body) count(status == 200 and #body == size) end
