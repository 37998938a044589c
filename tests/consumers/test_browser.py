"""Exports in onnxruntime-web, in headless Chromium."""

import functools
import http.server
import json
import os
import shutil
import threading

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import exporter
from tests.support import CARTPOLE, ROOT, case

pytestmark = pytest.mark.consumer

REPLAY = """async (steps) => {
  const { loadVerified, ort } = await import("./load.js");
  const { manifest, session } = await loadVerified("../../out/model.json");
  const batch = Object.values(steps[0])[0].shape[0], state = {}, history = [];
  for (const { input } of manifest.state) {
    const port = manifest.inputs.find(({ name }) => name === input);
    const shape = port.shape.map((n) => (n === "batch" ? batch : n));
    state[input] = new ort.Tensor("float32", new Float32Array(shape.reduce((a, b) => a * b)), shape);
  }
  for (const step of steps) {
    const feeds = Object.entries(step)
      .map(([name, x]) => [name, new ort.Tensor("float32", x.values, x.shape)]);
    const results = await session.run({ ...Object.fromEntries(feeds), ...state });
    for (const { input, output } of manifest.state) state[input] = results[output];
    const outputs = Object.entries(results).map(([name, y]) => [name, Array.from(y.data, Number)]);
    history.push(Object.fromEntries(outputs));
  }
  return history;
}"""


@pytest.fixture(scope="module")
def browser():
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install Chromium, or set CHROMIUM to its path"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture
def visit(browser, tmp_path):
    """Serves the example beside an `out` folder, on loopback, and opens it."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, browser.new_page() as page:
        threading.Thread(target=server.serve_forever).start()
        yield lambda: page.goto(f"http://127.0.0.1:{server.server_port}/examples/web/") and page
        server.shutdown()


@pytest.mark.parametrize(
    ("checkpoint", "options"),
    [
        (CARTPOLE, {}),
        (CARTPOLE, {"precision": "int8"}),
        (CARTPOLE, {"precision": "fp16"}),
        (case("rslrl-v3-lstm")[0], {}),
        (case("rlgames-discrete")[0], {}),
    ],
    ids=["dense", "int8", "fp16", "recurrent", "discrete"],
)
def test_vectors_hold_in_the_browser(checkpoint, options, visit, tmp_path):
    manifest = exporter.export(checkpoint, tmp_path / "out/model.onnx", test_vectors=True, **options).manifest
    vectors = {
        name: x if manifest["state"] else x[None]
        for name, x in np.load(tmp_path / "out/model.vectors.npz").items()
    }
    steps = [{"obs": {"values": x.ravel().tolist(), "shape": x.shape}} for x in vectors.pop("obs")]
    history = visit().evaluate(REPLAY, json.loads(json.dumps(steps)))
    ((name, wanted),) = vectors.items()
    np.testing.assert_allclose(
        np.reshape([step[name] for step in history], wanted.shape), wanted, rtol=2e-5, atol=2e-5
    )


def test_the_page_balances_the_pole_and_refuses_a_damaged_model(visit, tmp_path):
    model = exporter.export(CARTPOLE, tmp_path / "out/cartpole.onnx").model_path
    page = visit()
    expect(page.locator("#status")).to_contain_text("sha256 verified", timeout=30_000)
    # Pushing at random drops the pole in about 20 steps.
    page.wait_for_function("Number(document.querySelector('#steps').textContent.slice(5)) > 150")
    model.write_bytes(model.read_bytes()[:-1] + b"?")
    page.route("**/*.onnx", lambda route: route.continue_())  # routing turns the cache off
    expect(visit().locator("#status")).to_contain_text("does not match")
