// Start the page.

import { reporting } from "./dom.js";
import { followIndex, refresh } from "./library.js";
import { onFiles } from "./picking.js";
import { restore } from "./searching.js";
import { resumeTable } from "./table.js";
import { resumeUploads, upload } from "./uploads.js";

onFiles(upload);
resumeUploads();
await reporting(async () => {
  await refresh();
  resumeTable();
  if (location.hash) await restore();
})();
followIndex();
