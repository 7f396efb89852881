"""A loopback stand-in for the few routes through which `datasets` reads a dataset on the Hub."""

import hashlib

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

COMMIT = "1" * 40


def hub_app(repo, name, content):
    digest = hashlib.sha1(content).hexdigest()
    entry = {"type": "file", "path": name, "size": len(content), "oid": digest}

    def answer(request):
        path = request.url.path
        if path in (f"/api/datasets/{repo}", f"/api/datasets/{repo}/revision/{COMMIT}"):
            return JSONResponse({"id": repo, "sha": COMMIT, "siblings": [{"rfilename": name}]})
        if path in (f"/api/datasets/{repo}/tree/{COMMIT}", f"/api/datasets/{repo}/paths-info/{COMMIT}"):
            return JSONResponse([entry])
        if path == f"/datasets/{repo}/resolve/{COMMIT}/{name}":
            return Response(content, headers={"ETag": digest, "X-Repo-Commit": COMMIT})
        return Response(status_code=404, headers={"X-Error-Code": "EntryNotFound" if repo in path else "RepoNotFound"})

    return Starlette(routes=[Route("/{path:path}", answer, methods=["GET", "HEAD", "POST"])])
