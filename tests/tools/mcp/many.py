"""A server of 200 tools that talks on stdout, pages its list, and can look around or die."""

import json
import os
import socket
import sys
import time


def run(name, arguments):
    if name == "die":
        sys.exit("out of quince")
    if name == "hang":
        time.sleep(600)
    if name == "connect":
        socket.create_connection(("127.0.0.1", arguments["port"]), 5).close()
    if name == "touch":
        open(arguments["path"], "w").close()
    if name == "half":
        return "cut \ud83d " + arguments["text"]
    if name == "grow":
        NAMES.append("grown")
        send(method="notifications/tools/list_changed")
    return json.dumps({"ran": name, "with": arguments, "token": os.environ.get("A_TOKEN")})


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


NAMES = ["die", "hang", "connect", "touch", "half", "grow", "drop.table"]
NAMES += [f"t{n}" for n in range(1, 194)]
SCHEMA = {"type": "object", "properties": {"port": {"type": "integer"}}}
print("Listening!", flush=True)
for request in map(json.loads, sys.stdin):
    id, method, params = request.get("id"), request["method"], request.get("params") or {}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "many", "version": "1"}}
        send(id=id, result={"protocolVersion": "2025-06-18", **about})
    elif method == "tools/list":
        at = int(params.get("cursor", 0))
        tools = [{"name": n, "description": "Long. " * 50, "inputSchema": SCHEMA} for n in NAMES]
        tools[NAMES.index("t1")]["annotations"] = {"readOnlyHint": True}
        more = {"nextCursor": str(at + 80)} if tools[at + 80 :] else {"nextCursor": ""}
        send(id=id, result={"tools": tools[at : at + 80], **more})
    elif method == "tools/call":
        try:
            text = run(params["name"], params.get("arguments"))
        except OSError as error:
            send(id=id, error={"code": -32000, "message": f"Could not: {error}"})
        else:
            send(id=id, result={"content": [{"type": "text", "text": text}]})
    elif id is not None:
        send(id=id, error={"code": -32601, "message": "No such method"})
