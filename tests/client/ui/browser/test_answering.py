from decimal import Decimal

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

import headrace as hr
from tests.support.dashboard import dashboard, reached, shop
from tests.support.waiting import eventually

PLACES = (
    "return [...document.querySelectorAll('[data-card]')].map((card) => card.getBoundingClientRect().top + scrollY)"
)


def card_of(browser, run):
    return browser.one(f"[data-card*='{run.id}']")


@pytest.mark.chaos
def test_a_double_click_answers_one_run_and_no_card_ever_moves(browser, desk):
    first, second, third = (desk.waiting("deploy", target) for target in ("staging", "canary", "production"))
    with browser.on_a_phone():
        desk.open("/inbox")
        places = browser.execute_script(PLACES)
        ActionChains(browser).double_click(browser.button("Yes")).pause(0.3).click().perform()
        browser.see("#inbox", "Answered Yes by ana")
        desk.client.with_options(by="ben").get(second.id).signal("sure", False)
        desk.waiting("deploy", "newest")
        browser.see("#inbox", "Answered No by ben")
        browser.see("#inbox", "newest")
        assert browser.execute_script(PLACES)[:3] == places
    assert (first.result(20), third.status().state) == (True, "waiting")


def test_a_form_sends_what_was_typed(browser, desk):
    run = desk.waiting("refund")
    desk.open("/run", id=run.id)
    amount = browser.field("value.0")
    amount.send_keys("19.90", Keys.ARROW_UP)
    ActionChains(browser).scroll_from_origin(ScrollOrigin.from_element(amount), 0, 40).perform()
    browser.field("value.2").clear()
    types = [browser.field(name).get_property("type") for name in ("value.1", "value.3")]
    browser.field("value.1").send_keys("Moneypenny", Keys.ENTER)
    answer = run.result(20)
    assert (str(answer.amount), answer.secretary, answer.greeting) == ("19.90", "Moneypenny", "")
    assert types == ["textarea", "password"]


@pytest.mark.chaos
def test_a_draft_outlives_everything_but_its_answer(browser, desk):
    run, other = desk.waiting("refund"), desk.waiting("deploy", "staging")
    desk.open("/inbox")
    browser.field("value.0").send_keys("many")
    browser.field("value.1").send_keys("Moneypenny")
    browser.press("Yes")
    assert other.result(20) is True
    browser.press("Send answer")
    browser.see(".mistake", "Give a number")
    browser.refresh()
    desk.open("/fleet")
    browser.back()
    eventually(lambda: browser.value("value.0") == "many")
    browser.field("value.0").clear()
    browser.field("value.0").send_keys("5")
    with browser.offline():
        browser.press("Send answer")
        browser.see(".refusal", "What you typed is kept")
    with pytest.raises(hr.HeadraceError, match="invalid_signal"):
        run.signal("refund", {"amount": "someone else's"})
    browser.see("#inbox", "4 attempts left")
    browser.press("Send answer")
    assert (run.result(20).amount, run.result().secretary) == (Decimal(5), "Moneypenny")


@pytest.mark.chaos
def test_lists_and_nested_models_have_fields_with_their_rules_and_mistakes(browser, desk):
    run = desk.waiting("order")
    desk.open("/run", id=run.id)
    browser.see("form[data-draft]", "Must be a whole number, at least 1, at most 9.")
    browser.field("value.0.0.0").send_keys("gone")
    for name, typed in (("value.0", {"value.0.1.0": "ab"}), ("value.2", {"value.2.0.0": "Oslo"})):
        browser.one(f"[name=add][value='{name}']").click()
        for field, text in typed.items():
            browser.field(field).send_keys(text)
    browser.press("Remove")
    eventually(lambda: browser.text("[name=remove]") == "Remove Remove")
    browser.refresh()
    eventually(lambda: browser.value("value.2.0.0") == "Oslo")
    browser.press("Send answer")
    browser.see("label:has([aria-invalid])", "must be at least 3 characters long")
    assert browser.switch_to.active_element.get_attribute("name") == "value.0.1.0"
    browser.field("value.0.1.0").send_keys(Keys.END, "c", Keys.ENTER)
    assert run.result(20).model_dump() == {
        "lines": [{"sku": "abc", "count": 1}],
        "speed": "slow",
        "to": {"city": "Oslo"},
    }


def test_the_loser_of_two_answers_is_told_what_won(browser, desk):
    run = desk.waiting("deploy", "production")
    with browser.without_scripts():
        desk.open("/inbox")
        run.signal("sure", False)
        browser.press("Yes")
    browser.see("#waits", "Yours came too late, and changed nothing. Answered No")


@pytest.mark.chaos
def test_with_no_scheduler_an_answer_is_not_promised_and_its_fate_is_shown_later(browser, redis_url, app_name):
    app = shop(app_name)[0]
    with app.serve(redis_url) as client:
        id = reached(client.start("confirm", "Sure?"), "waiting").id
    with app.connect(redis_url) as client, dashboard(client) as http:
        assert client.get(id).signal("sure", False) == "queued"
        browser.get(f"{http.base_url}/run?id={id}&verdict=queued")
        browser.see(".notices", "No scheduler answered")
        browser.see("#waits", "An answer is stored")
        assert "Yes" not in browser.text("#waits")
        with app.serve(redis_url):
            browser.see("#waits", "Answered No")
            eventually(lambda: browser.text("#conditions") == "")


@pytest.mark.chaos
def test_a_stored_answer_that_is_refused_can_be_given_again(browser, redis_url, app_name):
    app = shop(app_name)[0]
    with app.serve(redis_url) as client:
        id = reached(client.start("confirm", "Sure?"), "waiting").id
    with app.connect(redis_url) as client, dashboard(client) as http:
        with pytest.raises(hr.HeadraceError, match="invalid_signal"):  # It is stored, and will use up the card's token.
            client.get(id).signal("sure", "perhaps")
        browser.get(f"{http.base_url}/inbox")
        browser.press("Yes")
        browser.see("#inbox", "counts only if nobody else's came first")
        with app.serve(redis_url):
            browser.see("#inbox", "Your stored answer was not accepted")
            browser.press("Yes")
            browser.see("#inbox", "Answered Yes")


def test_an_approver_sees_whole_arguments_and_can_reject(browser, desk):
    memo = "a long memo " * 40 + "that ends in production"
    run = desk.waiting("transfer", memo, approval=True, tags=["payroll"])
    desk.waiting("regions")
    desk.open("/inbox")
    for shown in ("payroll", 'memo="a long memo', 'Item "europe"', 'Item "asia"'):
        browser.see("#inbox", shown)
    card_of(browser, run).find_element("link text", "Review the plan").click()
    browser.see(".planned", memo)
    browser.press("Reject…")
    browser.field("note").send_keys("Wrong account")
    browser.press("Reject the plan")
    browser.see("#waits", "Rejected by ana")
    browser.see("#failure", "The plan was rejected: Wrong account")
    assert (run.status().state, desk.calls["savings"]) == ("failed", 0)


@pytest.mark.chaos
def test_the_inbox_stays_live_around_a_field_and_never_says_wrongly_that_nothing_waits(browser, desk):
    desk.waiting("deploy", "staging")
    last = desk.waiting("refund")
    desk.open("/inbox", offset=1)
    browser.field("value.1").send_keys("Money")
    newer = desk.waiting("deploy", "production")
    browser.see("#inbox", "production")
    assert browser.switch_to.active_element.get_attribute("name") == "value.1"
    for run in (last, newer):
        run.cancel()
    browser.see("#emptied", "1 still waits")
