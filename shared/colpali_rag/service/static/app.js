// Start the page.

import { reporting } from "./dom.js";
import { followIndex, refresh } from "./library.js";
import { onFiles } from "./picking.js";
import { restore } from "./searching.js";
import { resumeUploads, upload } from "./uploads.js";

onFiles(upload);
resumeUploads();
await reporting(async () => {
  await refresh();
  if (location.hash) await restore();
})();
followIndex();
