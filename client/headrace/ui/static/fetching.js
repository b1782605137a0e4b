// Fetches one of the dashboard's pages. Throws if what comes back is an error page, or nothing.

class Refused extends Error {
  constructor(response, page) {
    super(page.querySelector("main .prose")?.textContent ?? "");
    // A site that mounts the dashboard sends a visitor who is signed out to its own sign-in page.
    this.status = response.ok && response.redirected ? 401 : response.status;
  }
}

export async function fetchPage(address, options = {}) {
  const response = await fetch(address, { ...options, signal: AbortSignal.timeout(30000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.querySelector("main[data-address]")) throw new Refused(response, page);
  return page;
}
