"""CORS and proxy headers, from oslo.middleware. It is slow to import, so it is loaded only if configured."""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from oslo_config import cfg

SECTIONS = frozenset({"cors", "oslo_middleware"})


def register(conf: cfg.ConfigOpts) -> None:
    if _is_configured(conf):
        from oslo_middleware import cors, http_proxy_to_wsgi

        conf.register_opts(cors.CORS_OPTS, "cors")
        conf.register_opts(http_proxy_to_wsgi.OPTS, "oslo_middleware")


def around(application: WSGIApplication, conf: cfg.ConfigOpts) -> WSGIApplication:
    if _is_configured(conf):
        from oslo_middleware import cors, http_proxy_to_wsgi

        if conf.cors.allowed_origin:
            application = cors.CORS(application, conf)
        if conf.oslo_middleware.enable_proxy_headers_parsing:
            application = _with_first_proxy_headers(http_proxy_to_wsgi.HTTPProxyToWSGI(application, conf))
    return application


def _with_first_proxy_headers(application: WSGIApplication) -> WSGIApplication:
    """Each proxy in a chain may append to these headers, and oslo.middleware would treat the list as one value."""

    def call(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        for name in environ.keys() & {"HTTP_X_FORWARDED_HOST", "HTTP_X_FORWARDED_PROTO"}:
            environ[name] = environ[name].partition(",")[0].strip()
        return application(environ, start_response)

    return call


def _is_configured(conf: cfg.ConfigOpts) -> bool:
    return not SECTIONS.isdisjoint(conf.list_all_sections())
