"""DICOM VL Whole Slide Microscopy: a folder with one file for each level."""

from __future__ import annotations

import datetime
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from PIL import ImageCms
from pydicom import uid
from pydicom.valuerep import format_number_as_ds

from monai_vstain.slides.base import decoding
from monai_vstain.slides.containers.base import TILE_PX, Container, jpeg, stored_tile, synced
from monai_vstain.slides.ome import provenance_text
from monai_vstain.utils import InputError

_PATIENT_AND_STUDY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)
_ALSO_JOINED = (
    *("StudyInstanceUID", "StudyDescription", "IssuerOfPatientID", "IssuerOfAccessionNumberSequence"),
    *("ContainerIdentifier", "IssuerOfTheContainerIdentifierSequence", "SpecimenDescriptionSequence"),
)
_ITEM, _END = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0\0\0\0\0"
_PIXEL_DATA = b"\xe0\x7f\x10\0OB\0\0"
_UNDEFINED_LENGTH = 2**32 - 1
_MAX_PLAIN_FRAMES = _UNDEFINED_LENGTH // (3 * TILE_PX**2)
_DEPTH_UM = 1.0
"""The standard demands a depth, which a generated image does not have."""


def _dataset(**values: Any) -> pydicom.Dataset:
    dataset = pydicom.Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset


def _code(value: str, scheme: str, meaning: str) -> list[pydicom.Dataset]:
    return [_dataset(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _new_uid() -> str:
    return uid.generate_uid(None)


def _short(text: str, most_bytes: int = 64) -> str:
    """``text`` as one value of a text attribute, in which a backslash would start another."""
    return " ".join(text.replace("\\", "/").split()).encode()[:most_bytes].decode(errors="ignore")


def _srgb() -> bytes:
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile[:12] + b"scnr" + profile[16:]  # DICOM wants the class of an input device.


def _study_of(source: Path) -> dict[str, Any]:
    with decoding(source):
        header = pydicom.dcmread(source, stop_before_pixels=True)
        header.decode()
    return {name: header[name].value for name in (*_PATIENT_AND_STUDY, *_ALSO_JOINED) if name in header}


def _write_plain(file: BinaryIO, header: pydicom.Dataset, tiles: BinaryIO, frames: np.ndarray) -> None:
    header.save_as(file, enforce_file_format=True)
    file.write(_PIXEL_DATA + struct.pack("<I", frames[:, 1].sum()))
    file.writelines(stored_tile(tiles, *frame) for frame in frames)


def _write_encapsulated(file: BinaryIO, header: pydicom.Dataset, tiles: BinaryIO, frames: np.ndarray) -> None:
    starts = np.concatenate([[0], np.cumsum(frames[:-1, 1] + 8)])
    offsets = starts.astype("<u4").tobytes() if starts[-1] < 2**32 else b""
    if not offsets:
        header.ExtendedOffsetTable = starts.astype("<u8").tobytes()
        header.ExtendedOffsetTableLengths = frames[:, 1].astype("<u8").tobytes()
    header.save_as(file, enforce_file_format=True)
    file.write(_PIXEL_DATA + struct.pack("<I", _UNDEFINED_LENGTH) + _ITEM + struct.pack("<I", len(offsets)) + offsets)
    for offset, length in frames:
        file.write(_ITEM + struct.pack("<I", length) + stored_tile(tiles, offset, length))
    file.write(_END)


class DicomContainer(Container):
    """RGB is JPEG, or else uncompressed. Other channels are optical paths, in JPEG-LS.

    The one lossless codec that OpenSlide reads, JPEG 2000, takes longer than the stain itself. So it only serves
    slides whose uncompressed pixels would pass DICOM's limit of 4 GiB.
    """

    def __init__(self, *facts: Any) -> None:
        super().__init__(*facts)
        if self.dtype.kind == "f":
            raise InputError(f"{self.path}: DICOM slides hold 8 or 16 bits, not floats; write .ome.tif or .ome.zarr.")
        if self.mpp is None:
            raise InputError(f"{self.path}: DICOM needs a pixel size, and the input has none; give it by --mpp.")
        self._mm, self._joined = np.array(self.mpp) / 1000, _study_of(self.study) if self.study else {}
        if self.lossy or not self.rgb:
            self._syntax = uid.JPEGBaseline8Bit if self.lossy else uid.JPEGLSLossless
        else:
            fits = np.ceil(np.divide(self.levels[0], TILE_PX)).prod() <= _MAX_PLAIN_FRAMES
            self._syntax = uid.ExplicitVRLittleEndian if fits else uid.JPEG2000Lossless

    def encode(self, plane: np.ndarray) -> bytes:
        import imagecodecs

        if not self._syntax.is_encapsulated:
            return plane.tobytes()
        if self.lossy:
            data = jpeg(plane)
        elif self.rgb:
            data = bytes(imagecodecs.jpeg2k_encode(plane, level=0, codecformat="j2k", reversible=True, mct=False))
        else:
            data = bytes(imagecodecs.jpegls_encode(plane))
            data = data[:2] + data[data.index(b"\xff\xf7") :]  # Without the SPIFF header, which DICOM forbids.
        return data + bytes(len(data) % 2)

    def finish(self, tiles: BinaryIO, tables: Sequence[np.ndarray], part: Path) -> None:
        shared = self._identity() | self._origin() | self._optics() | self._joined
        for level, table in enumerate(tables):
            frames = table.transpose(2, 0, 1, 3).reshape(-1, 2)
            header = _dataset(**shared | self._level(level, frames))
            header.file_meta = pydicom.FileMetaDataset()
            header.file_meta.TransferSyntaxUID = self._syntax
            with synced(part / f"level{level}.dcm") as file:  # pydicom would hold all frames in memory.
                (_write_encapsulated if self._syntax.is_encapsulated else _write_plain)(file, header, tiles, frames)

    def _identity(self) -> dict[str, Any]:
        """New identifiers, and no patient."""
        specimen = _dataset(
            SpecimenIdentifier="SYNTHETIC",
            SpecimenUID=_new_uid(),
            IssuerOfTheSpecimenIdentifierSequence=[],
            SpecimenPreparationSequence=[],
        )
        return dict.fromkeys((*_PATIENT_AND_STUDY, "SeriesNumber"), None) | {
            "SpecificCharacterSet": "ISO_IR 192",
            "SOPClassUID": uid.VLWholeSlideMicroscopyImageStorage,
            "Modality": "SM",
            **{f"{name}UID": _new_uid() for name in ("StudyInstance", "SeriesInstance", "FrameOfReference")},
            "PositionReferenceIndicator": "SLIDE_CORNER",
            "DimensionOrganizationSequence": [_dataset(DimensionOrganizationUID=_new_uid())],
            "DimensionOrganizationType": "TILED_FULL",
            "ContainerIdentifier": "SYNTHETIC",
            "IssuerOfTheContainerIdentifierSequence": [],
            "ContainerTypeCodeSequence": _code("433466003", "SCT", "Microscope slide"),
            "SpecimenDescriptionSequence": [specimen],
            "AcquisitionContextSequence": [],
            "SpecimenLabelInImage": "NO",
            "BurnedInAnnotation": "NO",
        }

    def _origin(self) -> dict[str, Any]:
        """That the image is synthetic, and which model made it."""
        now, title = datetime.datetime.now(), self.provenance.get("title", "Generated image")
        maker = {
            "Manufacturer": "monai-vstain",
            "ManufacturerModelName": _short(self.provenance.get("model", "monai-vstain")),
            "SoftwareVersions": _short(self.provenance.get("software", "monai-vstain")),
        }
        purpose = _code("109100", "DCM", "Synthesizing Equipment")
        return maker | {
            "DeviceSerialNumber": "none",
            "ContributingEquipmentSequence": [_dataset(PurposeOfReferenceCodeSequence=purpose, **maker)],
            "SeriesDescription": _short(title),
            "DerivationDescription": _short(self.provenance.get("description", title), 1024),
            "ImageComments": provenance_text(self.provenance),
            "ContentDate": now.strftime("%Y%m%d"),
            "ContentTime": now.strftime("%H%M%S"),
            "AcquisitionDateTime": now.strftime("%Y%m%d%H%M%S"),
        }

    def _optics(self) -> dict[str, Any]:
        """The channels, and how their values are stored."""
        light = (
            ("111744", "DCM", "Brightfield illumination")
            if self.rgb
            else ("111743", "DCM", "Epifluorescence illumination")
        )
        paths = [
            _dataset(
                OpticalPathIdentifier=str(number),
                IlluminationTypeCodeSequence=_code(*light),
                IlluminationColorCodeSequence=_code("414298005", "SCT", "Full Spectrum"),
                **({"OpticalPathDescription": _short(name, 1024)} if name else {}),
                **({"ICCProfile": self.icc or _srgb()} if self.rgb else {}),
            )
            for number, name in enumerate(self.channel_names or [""], 1)
        ]
        bits = 8 * self.dtype.itemsize
        colour = {"PhotometricInterpretation": "YBR_FULL_422" if self.lossy else "RGB", "PlanarConfiguration": 0}
        grey = {"PhotometricInterpretation": "MONOCHROME2", "PresentationLUTShape": "IDENTITY"}
        return (colour if self.rgb else grey | {"RescaleIntercept": 0, "RescaleSlope": 1}) | {
            "OpticalPathSequence": paths,
            "NumberOfOpticalPaths": len(paths),
            "SamplesPerPixel": 3 if self.rgb else 1,
            "BitsAllocated": bits,
            "BitsStored": bits,
            "HighBit": bits - 1,
            "PixelRepresentation": 0,
            "FocusMethod": "AUTO",
            "ExtendedDepthOfField": "NO",
            "TotalPixelMatrixFocalPlanes": 1,
            "VolumetricProperties": "VOLUME",
        }

    def _level(self, level: int, frames: np.ndarray) -> dict[str, Any]:
        (rows, columns), mm = self.levels[level], self._mm * 2**level
        kind = ["DERIVED", "PRIMARY", "VOLUME", "RESAMPLED" if level else "NONE"]
        measures = _dataset(
            PixelSpacing=[format_number_as_ds(float(size)) for size in mm], SliceThickness=_DEPTH_UM / 1000
        )
        groups = _dataset(
            PixelMeasuresSequence=[measures], WholeSlideMicroscopyImageFrameTypeSequence=[_dataset(FrameType=kind)]
        )
        ratio = round(3 * TILE_PX**2 / float(frames[:, 1].mean()), 2)
        loss = {"LossyImageCompressionRatio": ratio, "LossyImageCompressionMethod": "ISO_10918_1"}
        height, width = (self._mm * self.levels[0]).tolist()
        corner = _dataset(XOffsetInSlideCoordinateSystem=0, YOffsetInSlideCoordinateSystem=0)
        return (loss if self.lossy else {}) | {
            "SOPInstanceUID": _new_uid(),
            "InstanceNumber": level + 1,
            "ImageType": kind,
            "LossyImageCompression": "01" if self.lossy else "00",
            "NumberOfFrames": len(frames),
            "Rows": TILE_PX,
            "Columns": TILE_PX,
            "TotalPixelMatrixRows": rows,
            "TotalPixelMatrixColumns": columns,
            "ImagedVolumeHeight": height,
            "ImagedVolumeWidth": width,
            "ImagedVolumeDepth": _DEPTH_UM,
            "TotalPixelMatrixOriginSequence": [corner],
            "ImageOrientationSlide": [0, 1, 0, 1, 0, 0],
            "SharedFunctionalGroupsSequence": [groups],
        }
