//! Compares keys that are integers with few gaps, as most are. Each database sends one row for 32 neighbouring values:
//! the lowest that it has, and a bit for each. Only blocks that differ are then taken apart.

use heddle_connector::{Context, on_thread};
use heddle_model::ColumnType;
use heddle_rows::{
    Cell, Compared, Differences, Digest, Error, Field, KeySet, Kind, Result, RowSet, Spooler, Typing, Value,
};

use super::rows::{PAGE_KEYS, Rows};
use super::{of_destination, of_origin};

/// So many of the first keys are looked at, and they may fill at most so many blocks.
const SAMPLE: (u64, u64) = (1_024, 256);

fn keys_of([lowest, bits]: [&str; 2]) -> Result<impl Iterator<Item = i128> + use<>> {
    let block = lowest.parse::<i128>().ok().zip(bits.parse::<u32>().ok());
    let (lowest, bits) = block.ok_or_else(|| Error::new("a key is not an integer"))?;
    let start = lowest - i128::from(bits.trailing_zeros());
    Ok((0..32).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| start + bit))
}

fn integers(names: &[&str]) -> Compared {
    let columns = names.iter().map(|name| (name.to_string(), ColumnType::Integer)).collect();
    Compared { columns, key_length: names.len() }
}

async fn digest(rows: &Rows, is_copy: bool, context: &Context) -> Result<Digest> {
    let (mut digest, mut after) = (Digest::new(rows.spooling().spool_folder, is_copy), None);
    while let Some(query) = rows.selection.blocks(after.as_ref(), PAGE_KEYS) {
        let page = rows.read(query, context).await?;
        let add = move || {
            let (mut count, mut highest) = (0, None);
            for batch in page.spool.batches() {
                for row in batch?.rows() {
                    let keys = keys_of([0, 1].map(|place| page.columns[place].value(row).text))?;
                    highest = keys.inspect(|_| count += 1).last().max(highest);
                }
            }
            digest.add(&page, &integers(&["lowest", "bits"]))?;
            Ok((digest, highest.filter(|_| count == PAGE_KEYS)))
        };
        let highest;
        (digest, highest) = on_thread(add).await?;
        let Some(highest) = highest else { break };
        let kind = if i64::try_from(highest).is_ok() { Kind::Integer } else { Kind::Decimal };
        after = Some(vec![Cell { kind, text: highest.to_string() }]);
    }
    Ok(digest)
}

/// The single keys of some blocks.
fn unpacked(blocks: &KeySet, is_copy: bool, compared: &Compared, folder: std::path::PathBuf) -> Result<Digest> {
    let (mut keys, mut digest) = (Spooler::new(folder.clone()), Digest::new(folder, is_copy));
    for block in blocks.keys() {
        let block = block?;
        for key in keys_of([&block[0].text, &block[1].text])? {
            keys.add(Default::default(), [Value::new(Kind::Integer, &key.to_string())])?;
        }
    }
    let field = Field::new(&compared.columns[0].0, Typing::Fixed(ColumnType::Integer));
    digest.add(&RowSet::of_fields(vec![field], keys.finish()?), compared)?;
    Ok(digest)
}

/// Of each end, the keys that the other may lack, and whether the origin has none at all. Nothing if the keys are of
/// another kind.
pub(super) async fn narrowed(
    [origin, copy]: [&Rows; 2],
    compared: &Compared,
    context: &Context,
) -> Result<Option<(Digest, Digest, bool)>> {
    let is_fit = |rows: &Rows| {
        rows.selection.blocks(None, 0).is_some() && compared.columns[0].0.eq_ignore_ascii_case(&rows.selection.order[0])
    };
    let sample =
        origin.selection.blocks(None, SAMPLE.0).filter(|_| compared.key_length == 1 && is_fit(origin) && is_fit(copy));
    let Some(sample) = sample else { return Ok(None) };
    if origin.read(sample, context).await.map_err(of_origin)?.spool.rows() > SAMPLE.1 {
        return Ok(None);
    }
    let (original, copied) = tokio::join!(digest(origin, false, context), digest(copy, true, context));
    let (original, copied) = (original.map_err(of_origin)?, copied.map_err(of_destination)?);
    let (compared, folder, stop) = (compared.clone(), origin.spooling().spool_folder, context.clone());
    on_thread(move || {
        let is_empty = original.rows() == 0;
        let blocks = Differences::between(original, copied, || stop.check_stop())?;
        let original = unpacked(&blocks.missing, false, &compared, folder.clone())?;
        Ok(Some((original, unpacked(&blocks.surplus, true, &compared, folder)?, is_empty)))
    })
    .await
}
