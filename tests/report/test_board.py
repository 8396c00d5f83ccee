import io
import json
import socket
import subprocess
import sys
import time
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import numpy as np
from tensorboard.summary.writer.record_writer import RecordWriter

import torchlin
from torchlin.report.content import Section
from torchlin.report.page import page
from torchlin.report.records import framed


def test_framing_equals_tensorboards_own():
    rng = np.random.default_rng(0)
    records = [rng.bytes(size) for size in [7] + [40] * 100 + [41] * 3]
    writer = RecordWriter(buffer := io.BytesIO())
    for record in records:
        writer.write(record)
    assert framed(records) == buffer.getvalue()


def test_a_server_returns_every_point_of_the_overlay(tmp_path):
    curves = torchlin.run(n=150, trials=2, out=tmp_path / "gd").curves
    far = torchlin.run("sgd", n=1e30, method="predict", out=tmp_path / "far").summary
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --samples_per_plugin scalars=1000000 --load_fast false".split()
    server = subprocess.Popen([sys.executable, "-m", "tensorboard.main", "--logdir", tmp_path, *flags])

    def points(run, tag, wanted):
        url = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?tag={tag}&run={run}"
        for _ in range(240):
            try:
                with build_opener(ProxyHandler({})).open(url, timeout=10) as response:
                    if len(found := json.load(response)) >= wanted:
                        return np.array(found)[:, 1:]
            except URLError:
                pass
            time.sleep(0.25)
        raise AssertionError(f"{run} never had {wanted} points")

    try:
        for run in "risk", "gd_upper_ridge_type", "gd_lower", "gd_upper_sgd_type":
            wanted = curves[["step", "excess_risk" if run == "risk" else run]]
            np.testing.assert_allclose(points(f"gd/tb/{run}", "excess_risk", 1201), wanted, rtol=1e-6)
        assert len(points("gd/tb/risk", "train/loss", 1200)) == len(points("gd/tb/risk", "train/lr", 1200))
        last = points("far/tb/risk", "excess_risk_by_100_log10_step", 600)[-1]
        np.testing.assert_allclose(last, [3000, far["risk"]["final"]], rtol=1e-6)
    finally:
        server.terminate()
        server.wait()


def test_users_text_stays_text_in_html():
    html = page("<b>", "", [Section("a", "<i>", finding="<u> n^{-a_{1}}", table=[["x"], ["<script>"]])], {})
    assert not any(tag in html for tag in ("<b></", "<i>", "<u>", "<script>"))
    assert "n<sup>-a<sub>1</sub></sup>" in html
