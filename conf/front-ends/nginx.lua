-- Asks robotgate whether a request may pass, and sends its reply if not. nginx-http.conf loads this file.
-- It asks over a socket, since ngx.location.capture fails for HTTP/2 requests.

---@alias Headers table<string, string|string[]> Names are in lower case.

---@class Answer
---@field status integer
---@field headers table<string, string> Names are in lower case.
---@field body string

-- robotgate holds a request for 500 ms at most.
local TIMEOUT_MS = 1000
local IDLE_MS, IDLE_CONNECTIONS = 10000, 64

-- With these, the brief question stays below robotgate's limit of 64 KiB.
local MAX_URI_BYTES, MAX_VALUE_BYTES = 16384, 2048
local BRIEF_HEADERS = {
    "user-agent", "accept", "accept-language", "origin", "referer", "sec-fetch-dest", "sec-fetch-site", "sec-purpose",
}

-- These are about the client's own connection and body.
local NOT_PASSED_ON = {
    ["connection"] = true, ["content-length"] = true, ["expect"] = true, ["host"] = true, ["keep-alive"] = true,
    ["te"] = true, ["transfer-encoding"] = true, ["upgrade"] = true,
}

local FINDINGS = { "Robotgate-Class", "Robotgate-Crawler", "Robotgate-Verification" }

---@param value string|string[]|nil
---@return string[]
local function lines_of(value)
    return type(value) == "table" and value or { value }
end

-- LuaJIT compiles no function that takes a pattern, so a usual request is kept away from them.

---@param name string
---@return boolean
local function is_ours(name)
    return name:sub(1, #"robotgate") == "robotgate"
end

---@param text string
---@return string
local function without_controls(text)
    for place = 1, #text do
        local byte = text:byte(place)
        if byte < 32 or byte == 127 then
            return (text:gsub("%c", " "))
        end
    end
    return text
end

-- nginx keeps a variable's first value. A location's `set_real_ip_from` applies later, so reading
-- $remote_addr here would give the site the proxy's address. It is read only if it has been replaced.
---@return string
local function client_address()
    local peer = ngx.var.realip_remote_addr
    if peer and peer ~= "unix:" and ngx.var.realip_remote_port == ngx.var.remote_port then
        return peer
    end
    local address = ngx.var.remote_addr
    return address == "unix:" and "127.0.0.1" or address
end

---@return boolean
local function comes_from_this_machine()
    local peer = ngx.var.realip_remote_addr or ngx.var.remote_addr
    return peer == "127.0.0.1" or peer == "::1" or peer == "unix:"
end

-- What nginx itself knows. It replaces any header of the same name from the client.
---@param headers Headers
---@return table<string, string>
local function request_facts(headers)
    local hops = table.concat(lines_of(headers["x-forwarded-for"]), ", "):sub(-MAX_VALUE_BYTES)
    return {
        ["x-forwarded-authority"] = ngx.var.http_host or "",
        ["x-forwarded-for"] = (hops == "" and "" or hops .. ", ") .. client_address(),
        ["x-forwarded-host"] = ngx.var.host,
        ["x-forwarded-method"] = ngx.var.request_method,
        ["x-forwarded-proto"] = ngx.var.scheme,
        ["x-forwarded-server"] = ngx.var.server_name,
        ["x-forwarded-uri"] = ngx.var.request_uri,
    }
end

---@param headers Headers
---@return Headers
local function full_question(headers)
    local question = {} ---@type Headers
    for name, value in pairs(headers) do
        if not NOT_PASSED_ON[name] and not is_ours(name) then
            question[name] = value
        end
    end
    -- CDN-Loop can prove that a request is judged already, and with these findings. robotgate checks the proof.
    if comes_from_this_machine() then
        for _, name in ipairs(FINDINGS) do
            question[name:lower()] = headers[name:lower()]
        end
    else
        question["cdn-loop"] = nil
    end
    for name, value in pairs(request_facts(headers)) do
        question[name] = value
    end
    return question
end

-- robotgate can always read this one, so a huge header neither shuts a person out nor lets a robot in.
---@param headers Headers
---@return Headers
local function brief_question(headers)
    local question = {} ---@type Headers
    for _, name in ipairs(BRIEF_HEADERS) do
        local value = lines_of(headers[name])[1]
        question[name] = value and value:sub(1, MAX_VALUE_BYTES)
    end
    for name, value in pairs(request_facts(headers)) do
        question[name] = value:sub(-2 * MAX_VALUE_BYTES)
    end
    local uri = ngx.var.request_uri
    if #uri > MAX_URI_BYTES then
        -- The cut could hide a "..", so the path is the one that nginx has resolved.
        ---@diagnostic disable-next-line: redundant-parameter -- The checker's definitions lack this form.
        uri = ngx.escape_uri(ngx.var.uri, 0) .. (uri:match("%?.*") or "")
    end
    question["x-forwarded-uri"] = uri:sub(1, MAX_URI_BYTES)
    return question
end

---@param question Headers
---@return string
local function as_request(question)
    local lines = { "GET /nginx/lua HTTP/1.1", "host: robotgate" }
    for name, values in pairs(question) do
        for _, value in ipairs(lines_of(values)) do
            lines[#lines + 1] = without_controls(name .. ": " .. value)
        end
    end
    return table.concat(lines, "\r\n") .. "\r\n\r\n"
end

-- robotgate writes one space after each name.
---@param head string
---@return table<string, string>
local function headers_in(head)
    local headers, line_break = {}, head:find("\r\n", 1, true)
    while line_break do
        local start = line_break + 2
        local colon = head:find(": ", start, true)
        line_break = head:find("\r\n", start, true)
        if colon then
            headers[head:sub(start, colon - 1):lower()] = head:sub(colon + 2, (line_break or 0) - 1)
        end
    end
    return headers
end

---@param socket tcpsock
---@return Answer? answer
---@return string? problem
local function read_answer(socket)
    local head, problem = socket:receiveuntil("\r\n\r\n")()
    if not head then
        return nil, problem
    end
    local status, headers = tonumber(head:match("^HTTP/1%.%d (%d%d%d)")), headers_in(head)
    -- Some other server at this address must not answer the site's visitors.
    if not status or not headers["robotgate-verdict"] then
        return nil, "the answer is no verdict: " .. head:match("^%C*"):sub(1, 80)
    end
    local body
    body, problem = socket:receive(tonumber(headers["content-length"]) or 0)
    if not body then
        return nil, problem
    end
    return { status = status, headers = headers, body = body }
end

---@param socket tcpsock
---@param address string
---@return boolean? is_connected
---@return string? problem
local function connect(socket, address)
    local host, port = address:match("^(.+):(%d+)$")
    if host then
        ---@diagnostic disable-next-line: param-type-mismatch -- The checker's definitions lack this form.
        return socket:connect(host, tonumber(port))
    end
    return socket:connect(address)
end

---@param address string
---@param question Headers
---@return Answer? answer
---@return string? problem
local function ask(address, question)
    local socket = ngx.socket.tcp()
    socket:settimeout(TIMEOUT_MS)
    local is_connected, problem = connect(socket, address)
    if not is_connected then
        return nil, problem
    end
    local sent, answer
    sent, problem = socket:send(as_request(question))
    if sent then
        answer, problem = read_answer(socket)
    end
    if answer and answer.headers["connection"] ~= "close" then
        socket:setkeepalive(IDLE_MS, IDLE_CONNECTIONS)
    else
        socket:close()
    end
    return answer, problem
end

---@param answer Answer
local function reply(answer)
    ngx.req.discard_body()
    ngx.status = answer.status
    for name, value in pairs(answer.headers) do
        if name ~= "connection" and name ~= "date" and name ~= "robotgate-verdict" then
            ngx.header[name] = value
        end
    end
    ngx.print(answer.body)
    -- The reply is sent, so no `error_page` can replace it.
    ngx.exit(ngx.HTTP_OK)
end

---@param findings Headers
local function tell_the_origin(findings)
    for _, name in ipairs(FINDINGS) do
        ngx.req.set_header(name, findings[name:lower()])
    end
end

-- The origin has no use for the browser check's pass.
---@param headers Headers
local function hide_the_pass(headers)
    local cookies = table.concat(lines_of(headers["cookie"]), ";")
    if not cookies:find("robotgate=", 1, true) then
        return
    end
    local others, has_pass = {}, false
    for cookie in cookies:gmatch("[^; ][^;]*") do
        if cookie:find("^robotgate=") or cookie:find("^__Host%-robotgate=") then
            has_pass = true
        else
            others[#others + 1] = cookie
        end
    end
    if has_pass then
        ngx.req.clear_header("Cookie")
        ngx.req.set_header("Cookie", others[1] and table.concat(others, "; "))
    end
end

-- Returns if the request may pass, or if robotgate gives no verdict.
---@param address string The forward-auth listener, as "127.0.0.1:8081" or "unix:/run/robotgate/judge.sock".
local function judge(address)
    -- nginx runs this phase again after each internal redirect, and in each subrequest.
    if ngx.req.is_internal() then
        return
    end
    -- Without the 0, nginx would stop at 100 headers.
    local headers = ngx.req.get_headers(0) --[[@as Headers]]
    for name in pairs(headers) do
        if is_ours(name) then
            ngx.req.clear_header(name)
        end
    end

    local answer, problem = ask(address, full_question(headers))
    -- robotgate may hang up on a question that it cannot read.
    if not answer and problem ~= "timeout" then
        answer, problem = ask(address, brief_question(headers))
    end
    if not answer then
        ngx.log(ngx.ERR, "the request passes, because robotgate at ", address, " could not be asked: ", problem)
        return
    end

    local verdict = answer.headers["robotgate-verdict"]
    if verdict == "reply" then
        reply(answer)
    elseif verdict == "judged-before" then
        tell_the_origin(answer.headers)
    elseif verdict == "pass" then
        tell_the_origin(answer.headers)
        hide_the_pass(headers)
        -- If nginx proxies the request to itself, this mark keeps it from being charged twice.
        local marks = table.concat(lines_of(headers["cdn-loop"]), ", ")
        ngx.req.set_header("CDN-Loop", (marks == "" and "" or marks .. ", ") .. answer.headers["cdn-loop"])
    end
end

return { judge = judge }
