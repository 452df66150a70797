"""A flow run's page in a real browser, on a real server, with the store on S3."""

import base64
import json
import shlex
from pathlib import Path

import pytest
from reporting import chromium, troubled_spec

from prefect_evals.blocks import EvalsStore
from prefect_evals.flows import evaluate
from prefect_evals.store.store import Store, slug

pytestmark = pytest.mark.pools

# It is drawn, and does not run over the sidebar.
TABLE_FITS = """() => {
    const table = document.querySelector("table");
    return table?.offsetWidth > 0 && table.offsetWidth <= table.parentElement.offsetWidth;
}"""


def open_to_all(team, seaweed):
    """The address at which anyone can now read the store."""
    place = team.store.removeprefix("s3://")
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{place}/*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    team.files.call_s3("put_bucket_policy", Bucket="evals", Policy=policy)
    return f"{seaweed.environment['AWS_ENDPOINT_URL']}/{place}"


def test_the_page_of_a_flow_run_leads_to_the_verdict_and_the_report(team, seaweed, monkeypatch):
    from playwright.sync_api import expect

    monkeypatch.setenv("PREFECT_EVALS_PUBLIC_URL", open_to_all(team, seaweed))
    state = evaluate(troubled_spec(team.project, 10, name="my_bot"), team.store, return_state=True)
    run = str(state.state_details.flow_run_id)
    (record,) = team.records()
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(120_000)
        login = base64.b64encode(team.cluster.auth.encode()).decode()
        page.add_init_script(f"localStorage.setItem('prefect-password', '{login}')")
        page.goto(f"{team.cluster.url.removesuffix('/api')}/v2/runs/flow-run/{run}?tab=Artifacts")
        page.get_by_text(f"INCONCLUSIVE: my_bot, version {record['version']}").click()
        expect(page.get_by_role("cell").first).to_have_text("inconclusive", timeout=120_000)
        page.wait_for_function(TABLE_FITS)

        page.go_back()
        page.get_by_text(f"{slug('my_bot')}-report").click()
        health = page.get_by_role("table").last.get_by_role("row")
        expect(health.first).to_contain_text("errorscut off", timeout=120_000)
        expect(health.last).to_contain_text("new10 of 1011", timeout=120_000)
        command = shlex.split(page.locator("pre", has_text="prefect-evals report").text_content())
        assert "\\" not in page.inner_text("body")

        page.get_by_role("link", name="Open the full report").click()
        for tag, sample in (("failed", "s4"), ("cut_off", "s3")):
            page.select_option("#filter", tag)
            assert page.locator("article .id").all_inner_texts() == [sample]
    fetched = Path(team.project.cli(*command[1:])[1].strip())
    assert fetched.read_text().strip() == team.files.cat(record["report"]).decode()


def test_a_block_says_where_a_browser_finds_its_files(team, monkeypatch):
    monkeypatch.setenv("PREFECT_EVALS_PUBLIC_URL", "https://other.test")
    EvalsStore(url=team.store, public_url="https://evals.test/lake/").save("served")
    assert Store("block://served/a b").public_address("r.html") == "https://evals.test/lake/a%20b/r.html"
    with pytest.raises(ValueError, match="http or https"):
        EvalsStore(url=team.store, public_url=team.store)
