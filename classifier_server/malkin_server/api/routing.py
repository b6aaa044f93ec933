"""Serve plain functions as routes, and describe them in OpenAPI. Their signatures say how.

    def drop_owners(admin: User, id: ShortId, request: DropRequest) -> Round

- The first parameter gets the `User` or, on a route that has none, the `Server`.
- The function's `@needs` gives the route's scope. Without one, the route is for managers only.
- A parameter of a `Body` type gets the validated JSON, and one of `bytes` the bare body. With
  `bytes | TensorBatch`, the request's content type decides.
- A parameter named `http` gets the `Request`.
- FastAPI fills in and checks all other parameters, from the path, the query and the headers.
- The result is sent as JSON. `bytes` and `str` are sent as they are, and None as 204.
"""

import inspect
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from types import UnionType
from typing import Any, get_args

import msgspec
from fastapi import Depends, FastAPI, Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool

from malkin_core.wire.accounts import Scope
from malkin_core.wire.coding import Body, Problem, encode, read_request
from malkin_server.actions.context import User, scope_of
from malkin_server.api.gate import PROBLEM_TYPE, PUBLIC_PATHS

_JSON = "application/json"
_OTHER_MEDIA: dict[type, str] = {bytes: "application/octet-stream", str: "text/plain"}


@dataclass(frozen=True)
class Route:
    """One method and path. `checks` are FastAPI dependencies, which run before the function.

    `answer` and `query` are only for OpenAPI, where a function makes its own `Response` or reads
    its own query.
    """

    method: str
    path: str
    function: Callable[..., Any]
    status: int = 200
    checks: Sequence[Callable[..., object]] = ()
    answer: type | None = None
    query: type[Body] | None = None

    @property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @property
    def body(self) -> tuple[str | None, tuple[Any, ...]]:
        """The name of the parameter that gets the body, and the types that it takes."""
        for parameter in self.parameters:
            types = _options(parameter.annotation)
            if all(inspect.isclass(one) and issubclass(one, bytes | Body) for one in types):
                return parameter.name, types
        return None, ()

    @property
    def answers(self) -> tuple[Any, ...]:
        result = self.answer or inspect.signature(self.function).return_annotation
        return () if result is None else _options(result)


class _QuickRoute(APIRoute):
    """Skips FastAPI's search for arguments where a route declares none, and no dependency."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        if self.dependencies or list(inspect.signature(self.endpoint).parameters) != ["http"]:
            return super().get_route_handler()
        return self.endpoint


def install(app: FastAPI, routes_by_tag: Mapping[str, Sequence[Route]]) -> None:
    for tag, routes in routes_by_tag.items():
        for route in routes:
            app.router.add_api_route(
                route.path,
                _endpoint(route),
                methods=[route.method],
                status_code=route.status if route.answers else 204,
                dependencies=[Depends(check) for check in (*_guards(route), *route.checks)],
                route_class_override=_QuickRoute,
                response_class=Response,
                name=route.function.__name__,
                description=inspect.getdoc(route.function),
                tags=[tag],
            )
    every_route = [route for routes in routes_by_tag.values() for route in routes]
    app.openapi = cache(partial(_describe, app.openapi, every_route))  # type: ignore[method-assign]


def _guards(route: Route) -> list[Callable[..., object]]:
    """Actions check this too. Here a caller hears it before any complaint about the request."""
    scope, for_admins = scope_of(route.function), route.path.startswith("/admin/")

    async def guard(request: Request) -> None:
        if for_admins:
            request.state.user.require_admin()
        request.state.user.require(scope)

    takes_user = route.parameters[0].annotation is User
    return [guard] if for_admins or (takes_user and scope is not Scope.CLASSIFY) else []


def _endpoint(route: Route) -> Callable[..., Any]:
    first, *others = route.parameters
    body_name, body_types = route.body
    call = route.function
    if not inspect.iscoroutinefunction(inspect.unwrap(call)):
        call = partial(run_in_threadpool, call)

    async def endpoint(http: Request, **arguments: object) -> Response:
        if body_name:
            arguments[body_name] = await _read_body(http, body_types)
        if takes_request:
            arguments["http"] = http
        who = http.state.user if first.annotation is User else http.app.state.server
        return _respond(await call(who, **arguments), route.status)

    takes_request = any(parameter.name == "http" for parameter in others)
    request = inspect.Parameter("http", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=Request)
    for_fastapi = [parameter for parameter in others if parameter.name not in (body_name, "http")]
    endpoint.__signature__ = inspect.Signature([request, *for_fastapi])  # type: ignore[attr-defined]
    return endpoint


async def _read_body(http: Request, types: Sequence[Any]) -> object:
    content, message = await http.body(), types[-1]
    if bytes not in types:
        return read_request(content or b"{}", message)
    # Any other content type means bare bytes: `curl --data-binary` calls them a form.
    is_json = http.headers.get("content-type", "").lower().startswith(_JSON)
    return read_request(content, message) if is_json and message is not bytes else content


def _respond(result: object, status: int) -> Response:
    if isinstance(result, Response):
        return result
    if result is None:
        return Response(status_code=204)
    if media_type := _OTHER_MEDIA.get(type(result)):
        return Response(result, status, media_type=media_type)
    return Response(encode(result), status, media_type=_JSON)


def _options(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)


def _describe(generate: Callable[[], dict[str, Any]], routes: Sequence[Route]) -> dict[str, Any]:
    """Add to FastAPI's document what it cannot see: tokens, bodies, answers and problems."""
    used = [one for route in routes for one in (*route.body[1], *route.answers, route.query) if one]
    types = list(dict.fromkeys([Problem, *used]))
    found, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(types, found, strict=True))
    schemas[bytes] = {"type": "string", "format": "binary"}

    def content(options: Sequence[Any]) -> dict[str, Any]:
        media = {_OTHER_MEDIA[one]: schemas[one] for one in options if one in _OTHER_MEDIA}
        if messages := [schemas[one] for one in options if one not in _OTHER_MEDIA]:
            media[_JSON] = {"anyOf": messages} if len(messages) > 1 else messages[0]
        return {media_type: {"schema": schema} for media_type, schema in media.items()}

    document = generate()
    # FastAPI's own components are the enums of parameters, and errors that are never sent.
    enums = {k: v for k, v in document["components"]["schemas"].items() if "enum" in v}
    token = {"type": "http", "scheme": "bearer"}
    document["components"] = {"schemas": enums | components, "securitySchemes": {"token": token}}
    problem = {"description": "A problem", "content": {PROBLEM_TYPE: {"schema": schemas[Problem]}}}
    for route in routes:
        operation = document["paths"][route.path][route.method.lower()]
        operation["security"] = [] if route.path in PUBLIC_PATHS else [{"token": []}]
        operation["responses"].pop("422", None)
        operation["responses"]["default"] = problem
        if route.answers:
            operation["responses"][str(route.status)]["content"] = content(route.answers)
        if body := route.body[1]:
            is_required = bytes in body or bool(components[body[0].__name__]["required"])
            operation["requestBody"] = {"required": is_required, "content": content(body)}
        if route.query:
            fields = components[route.query.__name__]["properties"].items()
            operation["parameters"] = [{"name": k, "in": "query", "schema": v} for k, v in fields]
    return document
