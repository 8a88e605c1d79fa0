import importlib.metadata
import os
import subprocess
import sys

import pytest
from oslo_messaging._drivers import impl_rabbit

from wharfinger.common.bus import rabbit
from wharfinger.common.config import loading as config
from wharfinger.common.config import options
from wharfinger.common.errors import SetupError
from wharfinger.common.http import auth
from wharfinger.common.service.programs import MODULES
from wharfinger.scheduler import plugin_loading

PLAIN = "[DEFAULT]\nhost = münchen\nreport_interval = 3\n\n[api_database]\nconnection = sqlite:///x\n"


def load(tmp_path, content, register=None):
    path = tmp_path / "wharfinger.conf"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return config.load("test", ["--config-file", str(path)], register)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", " \t\n  "),
        PLAIN.replace("[api_database]", "[ API_Database ]"),
        PLAIN.replace("= 3", '= "3"'),
        PLAIN.rstrip(),
        PLAIN + "[libvirt]\nvirt_type = qemu\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    conf = load(tmp_path, content)
    assert (conf.host, conf.report_interval, conf.api_database.connection) == ("münchen", 3, "sqlite:///x")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (
            "[DEFAULT]\n\nreport_intervall = 3\n",
            r"line 3: .* no option report_intervall. Did you mean report_interval\?",
        ),
        ("[api_databse]\nconnection = x", r"no section \[api_databse\]. Did you mean \[api_database\]\?"),
        ("[DEFAULT]\nhost = x  # mine", r"line 2: \[DEFAULT\] host: put the comment on a line of its own"),
        ("[DEFAULT]\nhost = # mine", r"line 2: \[DEFAULT\] host: put the comment on a line of its own"),
        ('[DEFAULT]\nreport_interval = ""', r"line 2: \[DEFAULT\] report_interval: the value is empty"),
        ("[default]\nhost = x", r"Did you mean \[DEFAULT\]\?"),
        ("[DEFAULT]\nconnection = x", r"It belongs in \[api_database\] or \[database\]"),
        ("[DEFAULT]\nreport_interval = soon", r"line 2: \[DEFAULT\] report_interval: .*soon"),
        ("[DEFAULT]\nreport_interval = 0", r"line 2: \[DEFAULT\] report_interval"),
        ("[DEFAULT]\ndebug = perhaps", r"line 2: \[DEFAULT\] debug"),
        ("host = x", "line 1: there is an option before the first"),
        ("[DEFAULT\nhost = x", "line 1: Invalid section"),
        ("[DEFAULT]\nhost = münchen".encode("latin-1"), "line 2: the text is not UTF-8"),
        (PLAIN.encode("utf-16"), "line 1: the text is not UTF-8"),
        ("[DEFAULT]\nhost = x".encode("utf-16-le"), "line 1: the text is not UTF-8"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, complaint):
    with pytest.raises(SetupError, match=complaint):
        load(tmp_path, content)


@pytest.mark.parametrize(
    "line", ["connection = mysql://u:a$hunter2@h/d", "connection mysql://u:hunter2@h/d", "password hunter2", "hunter2"]
)
def test_no_complaint_quotes_a_password(tmp_path, line):
    with pytest.raises(SetupError, match="line 2") as caught:
        load(tmp_path, f"[api_database]\n{line}\n")
    assert "hunter2" not in str(caught.value)


def test_later_files_win(tmp_path):
    (tmp_path / "a.conf").write_text("[DEFAULT]\nhost = a\nmy_ip = 127.0.0.2")
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "b.conf").write_text("[DEFAULT]\nhost = b")
    conf = config.load("test", ["--config-file", str(tmp_path / "a.conf"), "--config-dir", str(tmp_path / "more")])
    assert (conf.host, conf.my_ip) == ("b", "127.0.0.2")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SetupError, match=r"absent\.conf: No such file"):
        config.load("test", ["--config-file", str(tmp_path / "absent.conf")])


@pytest.mark.process
def test_no_file_is_made_while_loading(tmp_path):
    script = """
import sys
from wharfinger.common.config import loading
written = []
sys.addaudithook(lambda event, about: event == "open" and "w" in str(about[1]) and written.append(about[0]))
loading.load("test", sys.argv[1:])
print([path for path in written if not isinstance(path, int)])
"""
    (tmp_path / "conf").write_text(PLAIN)
    command = [sys.executable, "-BPc", script, f"--config-file={tmp_path / 'conf'}"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.process
def test_a_file_is_utf_8_in_any_locale(tmp_path):
    (tmp_path / "conf").write_text(PLAIN)
    script = "import sys, wharfinger.common.config.loading as c; print(ascii(c.load('test', sys.argv[1:]).host))"
    command = [sys.executable, "-Pc", script, f"--config-file={tmp_path / 'conf'}"]
    output = subprocess.check_output(command, env={**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0"}, text=True)
    assert output.strip() == ascii("münchen")


@pytest.mark.parametrize("value", ['"a"b', "a'", "a = b: c", "[a]", "a#b;c"])
def test_a_value_keeps_its_own_quotes_and_signs(tmp_path, value):
    assert load(tmp_path, f"[DEFAULT]\nhost = {value}\nmy_ip = ' {value} '").my_ip == f" {value} "
    assert load(tmp_path, f"[DEFAULT]\nhost = {value}").host == value


def test_every_option_left_empty_has_its_default_and_says_so(tmp_path):
    usual = load(tmp_path, "", plugin_loading.register)
    sections = {"DEFAULT": options.DEFAULT, "scheduler": options.SCHEDULER, "api_database": options.DATABASE}
    text = "".join(f"[{name}]\n" + "".join(f"{o.dest} =\n" for o in listed) for name, listed in sections.items())
    earlier = "[DEFAULT]\nreport_interval = 3\ndebug =\n[filter_scheduler]\nmax_instances_per_host =\n"
    conf = load(tmp_path, earlier + text, plugin_loading.register)
    assert [conf[option.dest] for option in options.DEFAULT] == [usual[option.dest] for option in options.DEFAULT]
    for section in ("scheduler", "api_database", "filter_scheduler"):
        assert dict(conf[section]) == dict(usual[section])
    said = "line 5: [filter_scheduler] max_instances_per_host is empty, so it has its default"
    assert any(said in warning for warning in conf.load_warnings)


def test_an_empty_list_is_named_unless_it_is_in_quotes(tmp_path):
    for value, warnings in (("", 1), ('""', 0)):
        conf = load(tmp_path, f"[filter_scheduler]\nenabled_filters = {value}", plugin_loading.register)
        assert (conf.filter_scheduler.enabled_filters, len(conf.load_warnings)) == ([], warnings)


@pytest.mark.parametrize("value", ["", "soon"])
def test_a_bad_variable_is_named(tmp_path, monkeypatch, value):
    monkeypatch.setenv("OS_DEFAULT__REPORT_INTERVAL", value)
    with pytest.raises(SetupError, match="The variable OS_DEFAULT__REPORT_INTERVAL"):
        load(tmp_path, "")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("[service_user]\nsend_service_user_token = true", "is a section of Nova that test does not read"),
        ("[filter_scheduler]\navailable_filters = x", "is an option of Nova that test does not read"),
        ("[filter_scheduler]\navailble_filters = x", "has no option availble_filters"),
        ("[service_users]\nx = y", "there is no section"),
    ],
)
def test_a_name_of_novas_is_not_taken_for_a_misspelling(tmp_path, content, complaint):
    with pytest.raises(SetupError, match=complaint) as caught:
        load(tmp_path, content, plugin_loading.register)
    assert "Did you mean" not in str(caught.value)


def test_an_option_that_a_library_has_dropped_is_only_a_warning(tmp_path, monkeypatch):
    """The first two are gone already. The others are ones whose default Wharfinger changes."""
    for name in ("rabbit_interval_max", "rabbit_retry_backoff"):
        monkeypatch.setattr(impl_rabbit, "rabbit_opts", [opt for opt in impl_rabbit.rabbit_opts if opt.name != name])
    monkeypatch.setattr(impl_rabbit.RabbitDriver, "__init__", only_register)
    text = "[oslo_policy]\nenforce_scope = true\n[oslo_messaging_rabbit]\nheartbeat_in_pthread = false\n"
    conf = load(tmp_path, text + "rabbit_interval_max = 5", lambda conf: (auth.register(conf), rabbit.register(conf)))
    assert [warning.split()[4] for warning in conf.load_warnings] == [
        "enforce_scope",
        "heartbeat_in_pthread",
        "rabbit_interval_max",
    ]
    with pytest.raises(SetupError, match="Did you mean ssl_ca_file"):
        load(tmp_path, "[oslo_messaging_rabbit]\nssl_ca_fil = x", rabbit.register)


def only_register(driver, conf, *arguments, **keywords):
    """The installed driver would read the options that were taken away."""
    driver.conf = conf
    conf.register_opts(impl_rabbit.rabbit_opts, "oslo_messaging_rabbit")


def test_the_kind_of_queue_does_not_follow_the_librarys_default(tmp_path, monkeypatch):
    for option in impl_rabbit.rabbit_opts:
        if option.name.endswith("_quorum_queue"):
            monkeypatch.setattr(option, "default", True)
    given = load(tmp_path, "", rabbit.register).oslo_messaging_rabbit
    assert (given.rabbit_quorum_queue, given.rabbit_transient_quorum_queue) == (False, False)


def test_a_login_without_its_type_is_refused(tmp_path):
    with pytest.raises(SetupError, match="auth_type is not set"):
        load(tmp_path, "[keystone_authtoken]\nusername = me", auth.register)


@pytest.mark.parametrize("kind", MODULES)
def test_each_daemon_tells_its_version_without_reading_a_file(kind, capsys):
    daemon = importlib.import_module(MODULES[kind]).DAEMON
    with pytest.raises(SystemExit, match="0"):
        daemon.configure(["--config-file=/absent", "--version"])
    assert capsys.readouterr().out == f"wharfinger-{kind} {importlib.metadata.version('wharfinger')}\n"
