// Fetches one of the dashboard's pages. Throws if what comes back is an error page, or nothing.

export class Refused extends Error {
  constructor(response, page) {
    super(page.querySelector("main .prose")?.textContent ?? "");
    this.status = response.status;
  }
}

export async function fetchPage(address, options = {}) {
  const response = await fetch(address, { ...options, signal: AbortSignal.timeout(30000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.querySelector("main[data-address]")) throw new Refused(response, page);
  return page;
}
