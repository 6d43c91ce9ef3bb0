// Airflow shows these pages in a frame, which it makes anew on a reload. The browser then cannot go back to any page
// that the old frame went to. So a link adds its entry to Airflow's own history, and Airflow points the frame there.
if (top !== window) {
  const { view, pages } = document.currentScript.dataset;

  function follow(event, address) {
    const url = new URL(address, location);
    if (!view || !url.pathname.startsWith(pages)) return;
    event.preventDefault();
    if (url.href === location.href) return location.reload();
    const state = { idx: (top.history.state?.idx ?? 0) + 1 };
    top.history.pushState(state, "", view + url.pathname + url.search);
    top.dispatchEvent(new PopStateEvent("popstate", { state }));
  }

  addEventListener("click", (event) => {
    const link = event.target.closest("a[href]:not([download])");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    if (link.target !== "_top") return follow(event, link.href);
    // A link to one of Airflow's own pages is followed from Airflow's document, since the frame's sandbox ignores it.
    event.preventDefault();
    Object.assign(top.document.createElement("a"), { href: link.href }).click();
  });

  addEventListener("submit", (event) => {
    const filled = [...new FormData(event.target)].filter(([, value]) => value);
    follow(event, `${event.target.action}?${new URLSearchParams(filled)}`);
  });
}

// A browser may keep a whole page in memory for Back, whatever its headers say. The login may have ended since.
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  document.body.hidden = true;
  location.reload();
});
