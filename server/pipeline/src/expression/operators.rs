//! Operators that are exact on decimals and treat NULL much as SQL does.

use std::cmp::Ordering;
use std::sync::LazyLock;

use bigdecimal::{BigDecimal, RoundingMode, Zero};
use minijinja::machinery::{Instruction, Instructions};
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, Expression, Value, context};

use super::number::{self, Decimal, MAX_DIGITS, approximate, exact, is_decimal, is_float, is_number};
use super::{check_size, invalid, json};

/// A quotient that does not end is cut to this, which a floating-point column still holds.
const QUOTIENT_DIGITS: i64 = 15;
const ARITHMETIC: [&str; 7] = ["+", "-", "*", "/", "//", "%", "**"];
/// With the names under which a chain such as `a < b < c` has them.
const COMPARISONS: [(&str, &str); 8] = [
    ("==", "Eq"),
    ("!=", "Ne"),
    ("<", "Lt"),
    ("<=", "Lte"),
    (">", "Gt"),
    (">=", "Gte"),
    ("is in", "In"),
    ("not in", "NotIn"),
];

static PLAIN: LazyLock<Environment<'static>> = LazyLock::new(Environment::empty);
static NATIVE: LazyLock<[Option<Expression<'static, 'static>>; 7]> =
    LazyLock::new(|| ARITHMETIC.map(|symbol| PLAIN.compile_expression_owned(format!("a {symbol} b")).ok()));

/// The functions have names that no variable can have.
pub(super) fn install(environment: &mut Environment<'static>) {
    for symbol in ARITHMETIC {
        environment.add_function(symbol, move |a: &Value, b: &Value| arithmetic(symbol, a, b));
    }
    for (symbol, _) in COMPARISONS {
        environment.add_function(symbol, move |a: &Value, b: &Value| compare(symbol, a, b));
    }
    environment.add_function("<chain>", |a: &Value, b: &Value, symbol: &str| {
        Ok::<_, Error>(vec![compare(symbol, a, b)?.into(), b.clone()])
    });
    environment.add_function("<negate>", |a: &Value| arithmetic("-", &Value::from(0), a));
    environment.add_function("~", |a: &Value, b: &Value| {
        let (a, b) = (json::text(a)?, json::text(b)?);
        check_size(a.len() + b.len()).map(|()| [a, b].concat())
    });
    environment.add_function("[]", |a: &Value, key: &Value| if a.is_none() { Ok(a.clone()) } else { a.get_item(key) });
}

/// Has compiled code call the functions above. What takes several instructions goes after the end, so no jump moves.
pub(super) fn redirect(code: &mut Instructions<'_>) {
    let call = |name, arguments| Instruction::CallFunction(name, Some(arguments));
    let end = code.add(Instruction::Jump(u32::MAX));
    for at in 0..end {
        let mut replacement = match code.get(at) {
            Some(Instruction::LoadConst(value)) if is_float(value) && exact(value).is_ok() => {
                vec![Instruction::LoadConst(Decimal::value(value.to_string()))]
            }
            Some(Instruction::GetAttr(name)) => vec![Instruction::LoadConst((*name).into()), call("[]", 2)],
            Some(Instruction::Neg) => vec![call("<negate>", 1)],
            Some(Instruction::CompareAndPreserve(comparison)) => {
                // Its type is private, so only its name tells which it is.
                let name = format!("{comparison:?}");
                let Some((symbol, _)) = COMPARISONS.iter().find(|(_, known)| *known == name) else { continue };
                vec![Instruction::LoadConst((*symbol).into()), call("<chain>", 3), Instruction::UnpackList(2)]
            }
            other => match other.and_then(binary_symbol) {
                Some(symbol) => vec![call(symbol, 2)],
                None => continue,
            },
        };
        if replacement.len() > 1 {
            replacement.push(Instruction::Jump(at + 1));
            let places: Vec<u32> = replacement.drain(..).map(|instruction| code.add(instruction)).collect();
            replacement.push(Instruction::Jump(places[0]));
        }
        if let (Some(place), Some(instruction)) = (code.get_mut(at), replacement.pop()) {
            *place = instruction;
        }
    }
}

fn binary_symbol(instruction: &Instruction<'_>) -> Option<&'static str> {
    Some(match instruction {
        Instruction::Add => "+",
        Instruction::Sub => "-",
        Instruction::Mul => "*",
        Instruction::Div => "/",
        Instruction::IntDiv => "//",
        Instruction::Rem => "%",
        Instruction::Pow => "**",
        Instruction::Eq => "==",
        Instruction::Ne => "!=",
        Instruction::Lt => "<",
        Instruction::Lte => "<=",
        Instruction::Gt => ">",
        Instruction::Gte => ">=",
        Instruction::In => "is in",
        Instruction::StringConcat => "~",
        Instruction::GetItem => "[]",
        _ => return None,
    })
}

fn check_defined(a: &Value, b: &Value) -> Result<(), Error> {
    if a.is_undefined() || b.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(()) }
}

fn mismatch(symbol: &str, a: &Value, b: &Value) -> Error {
    let describe = |value: &Value| match value.as_str() {
        Some(text) => format!("the text {}", crate::error::excerpt(text)),
        None if is_number(value) => "a number".to_owned(),
        None => format!("a {}", value.kind()),
    };
    invalid(format!("`{symbol}` cannot take {} and {}", describe(a), describe(b)))
}

pub(super) fn arithmetic(symbol: &str, a: &Value, b: &Value) -> Result<Value, Error> {
    check_defined(a, b)?;
    if a.is_none() || b.is_none() {
        return Ok(Value::from(()));
    }
    // Text that looks like a number would otherwise be repeated by `*`.
    if is_number(a) != is_number(b) {
        return Err(mismatch(symbol, a, b));
    }
    if matches!(symbol, "/" | "//" | "%") && is_number(b) && !b.is_true() {
        return Err(invalid("it divides by zero"));
    }
    if let (true, Some(a), Some(b)) = (a.is_integer() && b.is_integer(), a.as_i64(), b.as_i64()) {
        let result = match symbol {
            "+" => a.checked_add(b),
            "-" => a.checked_sub(b),
            "*" => a.checked_mul(b),
            "%" if b > 0 => a.checked_rem_euclid(b),
            _ => None,
        };
        if let Some(result) = result {
            return Ok(result.into());
        }
    }
    let is_exact = is_number(a) && !is_float(a) && !is_float(b);
    if is_exact
        && (is_decimal(a) || is_decimal(b) || symbol == "/")
        && let Some(result) = on_decimals(symbol, &exact(a)?, &exact(b)?)
    {
        return number::computed(result);
    }
    check_size(a.as_str().map_or(0, str::len) + b.as_str().map_or(0, str::len))?;
    let native = ARITHMETIC.iter().zip(NATIVE.iter()).find(|(known, _)| **known == symbol);
    let native = native.and_then(|(_, native)| native.as_ref()).ok_or_else(|| mismatch(symbol, a, b))?;
    native.eval(context! { a => approximate(a), b => approximate(b) })
}

/// Nothing for a power that only floats can give.
fn on_decimals(symbol: &str, a: &BigDecimal, b: &BigDecimal) -> Option<BigDecimal> {
    let floor_remainder = || match a % b {
        rest if !rest.is_zero() && rest.sign() != b.sign() => rest + b,
        rest => rest,
    };
    Some(match symbol {
        "+" => a + b,
        "-" => a - b,
        "*" => (a * b).with_scale(a.fractional_digit_count() + b.fractional_digit_count()),
        "%" => floor_remainder(),
        "//" => ((a - floor_remainder()) / b).with_scale(0),
        "/" => {
            let quotient = a / b;
            if &quotient * b == *a {
                return Some(quotient);
            }
            let places = (QUOTIENT_DIGITS - 1 - quotient.order_of_magnitude()).max(a.fractional_digit_count());
            quotient.with_scale_round(places, RoundingMode::HalfUp)
        }
        _ => {
            let times = b.to_plain_string().parse::<u16>().ok()?;
            (u64::from(times) * a.digits() <= MAX_DIGITS as u64).then(|| (0..times).fold(1.into(), |all, _| all * a))?
        }
    })
}

/// Nothing if either is NULL or NaN.
pub(super) fn order(symbol: &str, a: &Value, b: &Value) -> Result<Option<Ordering>, Error> {
    Ok(match (a, b) {
        _ if a.is_none() || b.is_none() => None,
        _ if is_number(a) && is_number(b) && (is_float(a) || is_float(b)) => {
            let float = |value| f64::try_from(approximate(value));
            float(a)?.partial_cmp(&float(b)?)
        }
        _ if is_number(a) && is_number(b) && (is_decimal(a) || is_decimal(b)) => Some(exact(a)?.cmp(&exact(b)?)),
        _ if a.kind() == b.kind() => Some(a.cmp(b)),
        _ => return Err(mismatch(symbol, a, b)),
    })
}

fn equal(a: &Value, b: &Value) -> Result<bool, Error> {
    Ok(if is_number(a) && is_number(b) { order("==", a, b)? == Some(Ordering::Equal) } else { a == b })
}

fn contains(all: &Value, item: &Value) -> Result<bool, Error> {
    match all.as_str() {
        Some(text) => Ok(!item.is_none() && text.contains(&*json::text(item)?)),
        None if all.is_none() => Ok(false),
        None if all.kind() == ValueKind::Map => Ok(!all.get_item(item)?.is_undefined()),
        None => all.try_iter()?.try_fold(false, |found, one| Ok(found || equal(&one, item)?)),
    }
}

pub(super) fn compare(symbol: &str, a: &Value, b: &Value) -> Result<bool, Error> {
    check_defined(a, b)?;
    let holds = |test: fn(Ordering) -> bool| Ok(order(symbol, a, b)?.is_some_and(test));
    match symbol {
        "==" => equal(a, b),
        "!=" => Ok(!equal(a, b)?),
        "<" => holds(Ordering::is_lt),
        "<=" => holds(Ordering::is_le),
        ">" => holds(Ordering::is_gt),
        ">=" => holds(Ordering::is_ge),
        "is in" => contains(b, a),
        _ => Ok(!contains(b, a)?),
    }
}
