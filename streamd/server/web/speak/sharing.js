// The links and the QR code that bring others to a room.

import { $, queryOf } from "../shared/common.js";

const LOCAL = "Only this computer can open these links. For phones, set STREAMD_TOKEN and start the daemon with --host 0.0.0.0.";

// `links` is the answer of /v1/share, or null if there is nothing to share.
export function showLinks(room, links) {
  $("sharing").hidden = !links;
  $("no-room").hidden = Boolean(links);
  if (!links) return;
  $("qr").src = links.qr;
  $("local").textContent = links.warning ?? (links.local ? LOCAL : "");
  const assist = `${links.watch.slice(0, links.watch.lastIndexOf("/watch/"))}/?${queryOf({ room })}`;
  for (const [id, url] of Object.entries({ watch: links.watch, overlay: links.overlay, assist })) {
    $(id).href = $(id).textContent = url;
  }
}
