"""Test helpers: browser clients in Chromium that act only on rendered pixels. Meta's IWER emulates a Quest 2."""

import io
import shutil
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright
from study_materials import SHORT_TIMINGS

from stereosplat.io import npm
from stereosplat.study.patterns import DIRECTIONS, SCREENING_PANEL

IWER = npm.NpmPackage(
    "iwer", "2.5.0", "sha512-grq7iMyWo4s2DYnATKLPPoAByhcNuwLjMHHOILrFU9q8EGHIEzHyUuq1mz+9Xqy6+xrYPn3Ho8Z9eymZCE+D6w=="
)
CHROMIUM_PATH = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)

WAIT_FUNCTIONS_SCRIPT = """
window.waitForFrames = async (count) => { while (count--) await new Promise(requestAnimationFrame); };
window.waitForFrameClock = async (durationMs) => {
  const startMs = await new Promise(requestAnimationFrame);
  while ((await new Promise(requestAnimationFrame)) - startMs < durationMs);
};
window.waitForScreen = async (screens, previousStep) => {
  const deadlineMs = performance.now() + (window.screenTimeoutMs ?? 30000);
  while (true) {
    const { screen, step = null } = document.body?.dataset ?? {};
    if (screens.includes(screen) && (previousStep === null || step !== previousStep)) return [screen, step];
    if (performance.now() > deadlineMs) throw new Error(`${screen}, not ${screens}: ${document.body.innerText}`);
    await new Promise((resolve) => setTimeout(resolve, 5));
  }
};
"""
_EMULATOR_SETUP_SCRIPT = """;
window.quest = new IWER.XRDevice(IWER.metaQuest2, { stereoEnabled: true, fovy: %f });
quest.installRuntime({ forceInstall: true });
const requestSession = navigator.xr.requestSession.bind(navigator.xr);
navigator.xr.requestSession = async (...options) => (window.xrSession = await requestSession(...options));
window.pressButton = async (button) => {
  for (const value of [1, 0]) { quest.controllers.right.updateButtonValue(button, value); await waitForFrames(2); }
};
window.pushThumbstick = async (x, y) => {
  for (const gain of [1, 0]) {
    quest.controllers.left.updateAxes("thumbstick", x * gain, y * gain);
    await waitForFrames(2);
  }
};
"""


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--force-color-profile=srgb"]
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=flags)


def get_emulator_script(vertical_fov_deg):
    """Return a page script that installs the emulated headset. It needs WAIT_FUNCTIONS_SCRIPT."""
    library = (npm.fetch_package(IWER) / "build/iwer.min.js").read_text()
    return library + _EMULATOR_SETUP_SCRIPT % np.radians(vertical_fov_deg)


def take_screenshot(page):
    return np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))


class BrowserClient:
    """A page in its own browser context. `step` is the index, as text, that `wait_for_screen` last saw."""

    def __init__(self, browser, url, size=(1024, 600), script="", **context_options):
        self.context = browser.new_context(viewport={"width": size[0], "height": size[1]}, **context_options)
        self.context.add_init_script(WAIT_FUNCTIONS_SCRIPT + script)
        self.page = self.context.new_page()
        self.errors = []
        self.step = None
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.goto(url)

    def wait_for_screen(self, *screens, new_step=False):
        """Wait for one of `screens`, in a different step if `new_step`, and return its name."""
        arguments = [screens, self.step if new_step else None]
        screen, self.step = self.page.evaluate("(args) => waitForScreen(...args)", arguments)
        return screen

    def wait_for_minimum_dwell(self):
        """The page shows no signal for the dwell time of one image, so this follows its frame clock."""
        self.page.evaluate("waitForFrameClock", 1000 * SHORT_TIMINGS["min_view_s"])

    def enter_code(self, code):
        self.wait_for_screen("join")
        self.page.fill("[name=code]", code)
        self.page.click("text=Begin")

    def submit_forms(self, age="", gender="", background=""):
        """Give consent and demographics."""
        self.page.click("text=I agree to take part")
        self.page.fill("[name=age]", age)
        self.page.fill("[name=gender]", gender)
        self.page.select_option("[name=background]", background)
        self.page.click("#about button")

    def answer_rating(self, *directions):
        self.wait_for_screen("rating", new_step=True)
        for direction in directions:
            self.move_selection(direction)
        self.press_confirm()

    def dismiss_notice(self):
        self.wait_for_screen("notice", new_step=True)
        self.press_confirm()


class MonitorClient(BrowserClient):
    def start_display(self):
        self.page.click("#message button:text('Start')")

    def press_key(self, key):
        self.page.keyboard.press(key)
        self.page.evaluate("waitForFrames(2)")

    def press_confirm(self):
        self.press_key("Enter")

    def move_selection(self, direction):
        self.press_key(f"Arrow{direction.title()}")

    def toggle_image(self):
        self.wait_for_minimum_dwell()
        self.press_key(" ")

    def use_alternative_control(self, action):
        """Click the on-screen button for "toggle" or "confirm"."""
        self.page.click(f"#overlay [value={action}]")
        self.page.evaluate("waitForFrames(2)")


class HeadsetClient(BrowserClient):
    """The default field of view is narrow, so that a small viewport resolves the stereogram's dots."""

    def __init__(self, browser, url, size=(640, 320), vertical_fov_deg=36, **context_options):
        self.focal_px = size[1] / 2 / np.tan(np.radians(vertical_fov_deg) / 2)
        super().__init__(browser, url, size, get_emulator_script(vertical_fov_deg), **context_options)

    def start_display(self):
        # Until the screen is "message", the button still belongs to the previous XR session.
        self.page.wait_for_selector("body[data-screen=message]", state="attached")
        self.page.click("text=Enter VR")

    def press_confirm(self):
        self.page.evaluate("pressButton('a-button')")

    def toggle_image(self):
        self.wait_for_minimum_dwell()
        self.page.evaluate("pressButton('trigger')")

    def use_alternative_control(self, action):
        """The headset has only one control for each action."""
        {"toggle": self.toggle_image, "confirm": self.press_confirm}[action]()

    def push_thumbstick(self, direction):
        self.page.evaluate("([x, y]) => pushThumbstick(x, y)", DIRECTIONS[direction])

    move_selection = push_thumbstick

    def reload_at_size(self, size):
        self.focal_px *= size[1] / self.page.viewport_size["height"]
        self.page.set_viewport_size({"width": size[0], "height": size[1]})
        self.page.reload()

    def move_head(self, position_m, yaw_deg=0):
        """Set the head's pose in WebXR's axes. The yaw is positive to the left."""
        quaternion = [0, np.sin(np.radians(yaw_deg) / 2), 0, np.cos(np.radians(yaw_deg) / 2)]
        script = "([p, q]) => { quest.position.set(...p); quest.quaternion.set(...q); return waitForFrames(3); }"
        self.page.evaluate(script, [list(position_m), quaternion])

    def sample_panel(self, panel, x, y):
        """Project the panel's pixels (x, y) into each eye, and return the left and right screenshot colours there."""
        half_ipd_m = self.page.evaluate("quest.ipd") / 2
        samples = []
        for image, eye_x_m in zip(np.hsplit(take_screenshot(self.page), 2), (-half_ipd_m, half_ipd_m)):
            columns = image.shape[1] / 2 + self.focal_px * ((x - panel.cx) / panel.fx - eye_x_m / panel.distance_m)
            rows = image.shape[0] / 2 + self.focal_px * (y - panel.cy) / panel.fy
            samples.append(image[np.floor(rows).astype(int), np.floor(columns).astype(int)])
        return samples

    def _sample_dot_grids(self):
        y, x = np.mgrid[2 : SCREENING_PANEL.height : 4, 2 : SCREENING_PANEL.width : 4]
        return [colours[..., 0] > 127 for colours in self.sample_panel(SCREENING_PANEL, x, y)]

    def read_arrow_direction(self, eye):
        """Probe beside each possible tail: only there is the arrow white so far from the centre."""
        is_white = self._sample_dot_grids()[eye == "right"]
        [name] = [name for name, (x, y) in DIRECTIONS.items() if is_white[60 - 33 * y + 7 * x, 60 - 33 * x + 7 * y]]
        return name

    def locate_disc(self):
        """Return the direction of the dots that have a crossed disparity of one dot."""
        left, right = self._sample_dot_grids()
        y, x = np.nonzero((np.roll(left, -1, axis=1) == right) & (left != right))
        offset = np.median(x) - 59.5, np.median(y) - 59.5
        return max(DIRECTIONS, key=lambda name: np.dot(DIRECTIONS[name], offset))

    def answer_eye_check(self, open_eyes=("left", "left", "right", "right")):
        self.dismiss_notice()
        for eye in open_eyes:
            self.wait_for_screen("direction", new_step=True)
            self.push_thumbstick(self.read_arrow_direction(eye))

    def answer_stereograms(self, count, fixed_direction=None):
        self.dismiss_notice()
        for _ in range(count):
            self.wait_for_screen("direction", new_step=True)
            self.push_thumbstick(fixed_direction or self.locate_disc())


def get_client_class(condition):
    return MonitorClient if condition == "mono" else HeadsetClient
