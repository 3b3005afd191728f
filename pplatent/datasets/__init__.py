"""Small classic data sets. ``CREDITS.md``, beside this file, gives their sources and terms."""

from importlib import resources

import pandas as pd

__all__ = [
    "bfi",
    "births",
    "earthquakes",
    "election",
    "faithful",
    "galaxies",
    "holzinger",
    "iris",
    "macro",
    "nile",
    "penguins",
    "seatbelts",
    "sounds",
]


def penguins() -> pd.DataFrame:
    """Body measurements of 344 Adelie, Chinstrap and Gentoo penguins near Palmer Station.

    The columns are ``bill_length_mm``, ``bill_depth_mm``, ``flipper_length_mm``, ``body_mass_g``
    and the text column ``species``. Two rows lack all four measurements.

    Credit: Kristen Gorman and the Palmer Station LTER; Gorman, Williams and Fraser (2014). This
    copy comes from the R package ``palmerpenguins`` (Horst, Hill and Gorman).

    Terms: CC0.
    """
    return _read("penguins")


def faithful() -> pd.DataFrame:
    """272 eruptions of the Old Faithful geyser.

    The columns are the duration, ``eruptions``, and the time to the next eruption, ``waiting``,
    both in minutes.

    Credit: Azzalini and Bowman (1990); Härdle (1991). This copy comes from R's ``datasets``.

    Terms: that package is under GPL-2 or GPL-3; the data's own terms are not established.
    """
    return _read("faithful")


def iris() -> pd.DataFrame:
    """Measurements of 150 iris flowers, 50 from each of three species.

    The columns are ``sepal_length``, ``sepal_width``, ``petal_length`` and ``petal_width``, in
    centimetres, and the text column ``species``.

    Credit: Anderson (1935); Fisher (1936). This copy comes from R's ``datasets``.

    Terms: that package is under GPL-2 or GPL-3; the data's own terms are not established.
    """
    return _read("iris")


def galaxies() -> pd.DataFrame:
    """Velocities of 82 galaxies in the Corona Borealis region.

    The one column, ``velocity``, is in 1000 km/s. The 78th value is 26.690, as in MASS, whose
    documentation notes it as a typo for 26.960.

    Credit: Postman, Huchra and Geller (1986); Roeder (1990). This copy comes from the R package
    MASS (Venables and Ripley).

    Terms: that package is under GPL-2 or GPL-3; the data's own terms are not established.
    """
    return _read("galaxies")


def holzinger(schools: bool = False) -> pd.DataFrame:
    """Scores of 301 pupils in nine mental tests.

    ``x1`` to ``x3`` test visual ability, ``x4`` to ``x6`` verbal ability, and ``x7`` to ``x9``
    speed. With `schools`, a last column has each pupil's school, Pasteur or Grant-White.

    Credit: Holzinger and Swineford (1939). This copy comes from the R package ``lavaan``.

    Terms: that package is under GPL-2 or later; the data's own terms are not established.
    """
    table = _read("holzinger")
    return table if schools else table.drop(columns="school")


def bfi() -> pd.DataFrame:
    """Answers of 2,800 people to 25 personality items, from 1 to 6, with 508 missing.

    There are five items each for agreeableness (``A1`` to ``A5``), conscientiousness,
    extraversion, neuroticism and openness. No item is reversed.

    Credit: the SAPA project (Revelle), with items from the IPIP (Goldberg). This copy comes from
    the R package ``psych``.

    Terms: that package is under GPL-2 or later; the data's own terms are not established.
    """
    return _read("bfi")


def election() -> pd.DataFrame:
    """How well 1,785 Americans in 2000 thought that six traits described Gore and Bush.

    The twelve ratings, such as ``gore_moral`` and ``bush_dishonest``, are ordered categories from
    "extremely well" to "not well at all", with 1,292 missing. ``party`` runs from 1, a strong
    Democrat, to 7, a strong Republican, and 25 people lack it.

    Credit: the American National Election Study of 2000. This copy comes from the R package
    ``poLCA`` (Linzer and Lewis).

    Terms: that package is under GPL-2 or later; the data's own terms are not established.
    """
    table, levels = (
        _read("election"),
        ["extremely well", "quite well", "not too well", "not well at all"],
    )
    for name in table.columns.drop("party"):
        table[name] = pd.Categorical.from_codes(table[name].fillna(-1).astype(int), levels, True)
    return table


def nile() -> pd.DataFrame:
    """The flow of the Nile at Aswan, ``volume``, in 1e8 cubic metres, by ``year``, 1871-1970.

    Credit: Cobb (1978); Durbin and Koopman (2001). This copy comes from R's ``datasets``.

    Terms: that package is under GPL-2 or GPL-3; the data's own terms are not established.
    """
    return _read("nile").set_index("year")


def earthquakes() -> pd.DataFrame:
    """The ``count`` of earthquakes of magnitude 7 or more in the world, by ``year``, 1900-2006.

    Credit: the US Geological Survey, as tabulated by Zucchini and MacDonald (2009).

    Terms: the Survey's data are in the public domain; those of this tabulation are not established.
    """
    return _read("earthquakes").set_index("year")


def macro() -> pd.DataFrame:
    """Quarterly growth of six series of the US economy, in percent, from 1959 to 2009.

    The columns are real GDP, consumption, investment, government spending and disposable income,
    and consumer prices, each as 100 times the change in its log. The index is each quarter's first
    day.

    Credit: FRED, compiled by Skipper Seabold. This copy comes from statsmodels' ``macrodata``.

    Terms: public domain.
    """
    table = _read("macro")
    quarters = pd.PeriodIndex.from_fields(year=table.pop("year"), quarter=table.pop("quarter"))
    return table.set_axis(quarters.to_timestamp().rename("quarter"))


def births() -> pd.DataFrame:
    """The ``births`` in the United States on each ``date`` from 1985 to 1988.

    Credit: the National Center for Health Statistics. This copy comes from the R package
    ``mosaicData``.

    Terms: that package is under GPL 2 or later; the counts are a work of the US government.
    """
    table = _read("births")
    return table.set_index(pd.to_datetime(table.pop("date")))


def seatbelts() -> pd.DataFrame:
    """Car passengers killed or seriously injured in Great Britain, by ``month``, 1969-1984.

    The columns are the ``front`` and ``rear`` seats. Belts became compulsory in the front ones on
    31 January 1983.

    Credit: Harvey and Durbin (1986). This copy comes from R's ``datasets``.

    Terms: that package is under GPL-2 or GPL-3; the data's own terms are not established.
    """
    table = _read("seatbelts")
    return table.set_index(pd.to_datetime(table.pop("month")))


def sounds() -> pd.DataFrame:
    """The first two seconds of four separate recordings, at 4,000 samples a second.

    The columns are ``tabla``, ``glass`` (rubbed), ``guitar`` and ``piano``, each scaled to a peak
    of 999. The index is the time in ``seconds``.

    Credit: lezaarth, ani_music, BStateham and Rutger Muller, on Freesound. These copies come from
    the samples of Sonic Pi.

    Terms: CC0.
    """
    table = _read("sounds")
    return table.set_axis((table.index / 4000).rename("seconds"))


def _read(name: str) -> pd.DataFrame:
    with resources.files(__name__).joinpath(f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)
