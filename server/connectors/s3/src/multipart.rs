//! A large object is made of parts, and appears when the store is told that it has them all.

use heddle_connector::{Context, Retries};
use heddle_files::{Object, Over, Transfer, clean_up};
use heddle_model::Pipeline;
use heddle_rows::Result;
use quick_xml::escape::escape;
use rusty_s3::Method;

use crate::bucket::Bucket;
use crate::replies::{Done, Upload, Uploads, header, read_xml};

pub(crate) const PART_BYTES: u64 = 8 << 20;
/// S3's own limits.
pub(crate) const MAX_COPY_BYTES: u64 = 5 << 30;
const MAX_PARTS: u64 = 10_000;

#[derive(Clone, Copy)]
pub(crate) enum Parts<'a> {
    Of(&'a Transfer),
    CopyOf(&'a Object),
}

impl Bucket {
    pub async fn upload_in_parts(&self, name: &str, parts: Parts<'_>, over: Over<'_>, context: &Context) -> Result<()> {
        // Their parts are billed until then. A login need not be allowed to see them.
        let earlier = self.about_bucket(Method::Get).query("uploads", "").query("prefix", self.key(name));
        let earlier = self.ask(earlier, context).await.map_or(Vec::new(), |found: Uploads| found.upload);
        for upload in earlier.iter().filter(|upload| upload.key == self.key(name)) {
            self.abort(name, &upload.upload_id, context).await;
        }
        let begin = self.about(Method::Post, name).query("uploads", "");
        let Upload { upload_id: id, .. } = &read_xml(self.call(begin, context).await?).await?;
        let upload = async {
            let list = context.until_stopped(self.send_parts(name, id, parts, context)).await?;
            let body = format!("<CompleteMultipartUpload>{list}</CompleteMultipartUpload>").into_bytes();
            read_xml::<Done>(
                self.commit(self.about(Method::Post, name).query("uploadId", id).body(body), over, context).await?,
            )
            .await
        };
        let done = upload.await;
        if done.is_err() {
            clean_up(context, |context| async move { self.abort(name, id, &context).await }).await;
        }
        done.map(drop)
    }

    async fn abort(&self, name: &str, id: &str, context: &Context) {
        _ = self.call(self.about(Method::Delete, name).query("uploadId", id), context).await;
    }

    /// Returns their list. One that fails is sent again by itself.
    async fn send_parts(&self, name: &str, id: &str, parts: Parts<'_>, context: &Context) -> Result<String> {
        let (size, least) = match parts {
            Parts::Of(content) => (content.length()?, PART_BYTES),
            Parts::CopyOf(object) => (object.size, MAX_COPY_BYTES / 8),
        };
        let (step, retries, mut list) =
            (least.max(size.div_ceil(MAX_PARTS)), Retries::of(&Pipeline::default()), String::new());
        for number in 1..=size.div_ceil(step) {
            let (start, end) = ((number - 1) * step, size.min(number * step) - 1);
            let request = match parts {
                Parts::Of(content) => self.about(Method::Put, name).body(content.read(start, step).await?),
                Parts::CopyOf(object) => {
                    self.copy(object, name).header("x-amz-copy-source-range", format!("bytes={start}-{end}"))
                }
            };
            let request = request.query("partNumber", number.to_string()).query("uploadId", id);
            let attempt = || async {
                let response = self.call(request.clone(), context).await?;
                Ok(match parts {
                    Parts::Of(_) => header(&response, "etag").to_owned(),
                    Parts::CopyOf(_) => read_xml::<Done>(response).await?.e_tag,
                })
            };
            let tag = retries.run(context, attempt).await?;
            list += &format!("<Part><PartNumber>{number}</PartNumber><ETag>{}</ETag></Part>", escape(&tag));
        }
        Ok(list)
    }
}
