"""Holds seatrial's requests and the simulator's replies against IBM's own SDK.

Arguments: the simulator's URL and its API key. Standard input: the exchanges, as JSON.
"""

import datetime
import inspect
import json
import re
import sys
import typing
from collections.abc import Callable, Iterator
from typing import Any

from ibm_cloud_sdk_core.authenticators import IAMAuthenticator
from ibm_vpc import VpcV1, vpc_v1

PLAIN: dict[type, Any] = {str: str, int: int, float: (int, float), bool: bool, datetime.datetime: str, dict: dict}
Operation = tuple[str, str, str, str | None]


def parameters(function: Callable[..., Any]) -> dict[str, tuple[Any, bool]]:
    hints = typing.get_type_hints(function, vars(vpc_v1))
    listed = inspect.signature(function).parameters.values()
    return {it.name: (hints[it.name], it.default is it.empty) for it in listed if it.name not in ("self", "kwargs")}


def misfit(value: Any, kind: Any, path: str, is_request: bool) -> str | None:
    """Why a value is not of one of the SDK's types, or None."""
    if typing.get_origin(kind) is typing.Union:
        kind = typing.get_args(kind)[0]
    if typing.get_origin(kind) is list:
        return next(filter(None, (misfit(it, typing.get_args(kind)[0], path, is_request) for it in value)), None)
    if kind in PLAIN:
        return None if isinstance(value, PLAIN[kind]) else f"{path} is no {kind.__name__}"
    if not hasattr(kind, "from_dict") or kind.__subclasses__():
        # The SDK leaves a reply's value of an abstract type unread.
        reasons = [misfit(value, it, path, is_request) for it in kind.__subclasses__()] if is_request else [None]
        return None if None in reasons else f"{path} fits no kind of {kind.__name__}: {reasons}"
    fields = {name.rstrip("_"): it for name, it in parameters(kind.__init__).items()}
    for name, inner in value.items():
        choices = getattr(kind, name.title().replace("_", "") + "Enum", None)
        if name not in fields:
            return f"{kind.__name__} has no {path}.{name}"
        if choices and isinstance(inner, str) and inner and inner not in [it.value for it in choices]:
            return f"{path}.{name} cannot be {inner}"
        if reason := misfit(inner, fields[name][0], f"{path}.{name}", is_request):
            return reason
    lacking = [name for name, (_, is_required) in fields.items() if is_required and name not in value]
    return f"{path} lacks {lacking}" if lacking else None


def operations() -> Iterator[Operation]:
    """Each of the SDK's calls, with its HTTP method, its path as a pattern, and the model of its reply."""
    source = inspect.getsource(vpc_v1).split("\nclass ")[1]
    for text in source.split("\n    def ")[1:]:
        if url := re.search(r"url = '([^']+)'", text):
            pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", url[1])
            model = re.search(r"representing a `(\w+)` object", text)
            yield text.split("(")[0], re.findall(r"method='(\w+)'", text)[0], pattern, model[1] if model else None


def judge(client: VpcV1, known: list[Operation], exchange: dict[str, Any]) -> Iterator[str | None]:
    method, path, body = exchange["method"], exchange["path"], exchange["body"]
    calls = [(name, re.fullmatch(pattern, path), model) for name, verb, pattern, model in known if verb == method]
    fitting = [(name, found, model) for name, found, model in calls if found]
    name, found, model = min(fitting, key=lambda call: len(call[1].groups()))
    wanted = parameters(getattr(VpcV1, name))
    arguments = found.groupdict() | {k: v for k, v in exchange["query"].items() if k not in ("version", "generation")}
    if body is not None:
        whole = [key for key in wanted if key.endswith(("_prototype", "_patch"))]
        content = {whole[0]: body} if whole else {key + "_" * (key == "class"): it for key, it in body.items()}
        for key, value in content.items():
            yield misfit(value, wanted[key][0], key, True) if key in wanted else f"{name} takes no {key}"
        arguments |= content
    if "status" in arguments:
        arguments["status"] = [arguments["status"]]

    sent = []
    client.send = lambda request, **_: sent.append(request)
    getattr(client, name)(**arguments)
    theirs = {key: str(value) for key, value in sent[0]["params"].items()}
    if theirs != exchange["query"] or json.loads(sent[0]["data"] or "null") != body:
        yield f"the SDK would send {theirs} {sent[0]['data']}"
    if model:
        kind = getattr(vpc_v1, model)
        yield misfit(exchange["reply"], kind, "reply", False)
        if hasattr(kind, "from_dict") and not kind.__subclasses__():
            kind.from_dict(exchange["reply"])


def main() -> None:
    url, key = sys.argv[1:]
    exchanges, known = json.load(sys.stdin), list(operations())
    client = VpcV1(authenticator=IAMAuthenticator(key, url=url), version=exchanges[0]["query"]["version"])
    client.set_service_url(url + "/v1")
    instances = [vpc_v1.Instance.from_dict(it) for it in vpc_v1.InstancesPager(client=client).get_all()]
    faults = {f"{it['method']} {it['path']}: {why}" for it in exchanges for why in judge(client, known, it) if why}
    print(*sorted(faults), f"{len(exchanges)} exchanges, {len(instances)} instances", sep="\n")
    sys.exit(bool(faults))


main()
