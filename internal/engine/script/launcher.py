# Runs one script. The request is JSON on stdin; the reply goes between two copies of its marker.
import base64
import faulthandler
import io
import json
import linecache
import math
import os
import sys
import traceback
import types


def revive(value: "dict[str, str]") -> object:
    if value.keys() == {"$fnrunner.float"}:
        return float(value["$fnrunner.float"])
    if value.keys() == {"$fnrunner.int"}:
        return int(value["$fnrunner.int"])
    return value


def plain(value: object) -> object:
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"$fnrunner.float": repr(value)}
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return value


def call_main(name: str, source: bytes, resource_list: object) -> object:
    lines = source.decode("utf-8-sig", "replace").splitlines(True)
    linecache.cache[name] = (len(source), None, lines, name)
    sys.argv[:] = [name]
    sys.path[0] = "/dependencies"
    script = types.ModuleType("script")
    script.__file__ = name
    sys.modules["script"] = script
    try:
        exec(compile(source, name, "exec"), script.__dict__)  # noqa: S102 - that is the job
        if not callable(getattr(script, "main", None)):
            sys.exit(f"{name} must define main(resource_list)")
        result = script.main(resource_list)
        if isinstance(result, types.CoroutineType):
            import asyncio  # it is slow to load, and few scripts need it

            result = asyncio.run(result)
    except Exception as error:  # noqa: BLE001 - any failure of the script's
        frames = error.__traceback__
        traceback.print_exception(type(error), error, frames.tb_next if frames else None)
        sys.exit(1)
    return resource_list if result is None else result


def run() -> None:
    request = json.loads(sys.stdin.buffer.read(), object_hook=revive)
    # All that the script prints goes to stderr.
    reply = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.stdout = sys.stderr
    name = request["name"]
    # Shortly before the script is killed for its timeout, print where it is.
    faulthandler.dump_traceback_later(request["reportAfter"])
    result = call_main(name, base64.b64decode(request["source"]), request["list"])
    faulthandler.cancel_dump_traceback_later()
    try:
        text = json.dumps(plain(result))
    except (TypeError, RecursionError) as error:
        sys.exit(f"{name} left a value that cannot be written as YAML: {error}")
    reply.write((request["marker"] + text + request["marker"]).encode())
    reply.close()


run()
