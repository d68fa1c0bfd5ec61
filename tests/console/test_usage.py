"""The Usage page adds up what is known, and says what is not."""

import pytest
from playwright.async_api import expect


@pytest.mark.own_server
async def test_what_is_unknown_is_never_shown_as_nothing(page, app, serve, client):
    @app.skill
    async def spend(**usage):
        await app.record_usage(**usage)

    await serve(app)
    cost, tokens, calls = (page.locator("#charts figcaption").nth(place) for place in range(3))

    await client.traverse(f"{app.name}.spend", {"model": "homemade", "input_tokens": None, "output_tokens": None})
    await page.goto("/usage/")
    await expect(cost).to_have_text("Cost unknown")
    await expect(tokens).to_have_text("Tokens unknown")

    await client.traverse(
        f"{app.name}.spend", {"model": "hired", "input_tokens": 1000, "output_tokens": 200, "cost": 2}
    )
    await expect(cost).to_have_text("Cost $2.00 and 1 unpriced")
    await expect(tokens).to_have_text("Tokens 1,200 and 1 unmetered")
    await expect(calls).to_have_text("Model calls 2")
    await expect(page.get_by_role("row", name="homemade").locator(".number")).to_have_text(["1", *["unknown"] * 3])
    await expect(page.get_by_role("row", name=app.name).locator(".wide-only")).to_have_text(["1,000+", "200+"])
