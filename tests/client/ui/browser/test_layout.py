import pytest

from tests.support.dashboard import reached

OVERFLOWING = """
const wide = (each) => each.scrollWidth > each.clientWidth + 1 && getComputedStyle(each).overflowX !== "visible";
const beyond = (each) => each.getBoundingClientRect().right > innerWidth + 1 || each.getBoundingClientRect().left < -1;
return [...document.querySelectorAll("body *:not(input, svg *)")]
  .filter((each) => each.checkVisibility() && (wide(each) || beyond(each)))
  .map((each) => each.outerHTML.slice(0, 80));
"""
FAINT = """
const pixel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
function luminance(colours) {
  for (const colour of colours) (pixel.fillStyle = colour), pixel.fillRect(0, 0, 1, 1);
  const linear = (part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4);
  const [red, green, blue] = [...pixel.getImageData(0, 0, 1, 1).data].map((part) => linear(part / 255));
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
}
const behind = (each) => (each ? [...behind(each.parentElement), getComputedStyle(each).backgroundColor] : []);
return [...document.querySelectorAll("body *:not(svg *)")]
  .filter((each) => each.checkVisibility() && [...each.childNodes].some((node) => node.nodeValue?.trim()))
  .filter((each) => {
    const [ground, ink] = [luminance(behind(each)), luminance([getComputedStyle(each).color])];
    return Math.max(ground / ink, ink / ground) < 4.5;
  })
  .map((each) => each.outerHTML.slice(0, 80));
"""


@pytest.mark.chaos
def test_on_a_phone_nothing_is_cut_off_and_all_text_has_contrast(browser, desk):
    long = "x" * 90
    failed, asking = desk.failed("forked"), desk.waiting("order", tags=[long], run_id=long)
    runs = [desk.waiting("transfer", long, approval=True), reached(desk.client.start("echo", long), "succeeded")]
    pages = [(path, {}) for path in ("/", "/inbox", "/fleet", "/schedules", "/cache")] + [
        ("/", {"state": "failed"}),
        ("/runs/steer", {"verb": "cancel", "all": "yes"}),
        ("/start", {"flow": "transfer"}),
        ("/run/node", {"id": failed.id, "node": failed.status().failure.node}),
        *(("/run", {"id": run.id}) for run in (failed, *runs, asking)),
    ]
    with browser.on_a_phone():
        for path, query in pages:
            desk.open(path, **query)
            if query == {"id": asking.id}:
                browser.press("Cancel…")
            for scheme in ("light", "dark"):
                media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
                with browser.emulating("Emulation.setEmulatedMedia", media, {"features": []}):
                    assert browser.execute_script(OVERFLOWING) + browser.execute_script(FAINT) == [], (path, scheme)
